//! The accuracy, speed and size of each estimator on one column, as a Markdown table.

use std::fs::File;
use std::hint::black_box;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use clap::Parser;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use warper_core::{Annotator, Example, Learner, Lesson, Metric, Point, Random, q_error};
use warper_paper::{CardNet, Design, KernelEstimator, PaperModel, Sample, SearchEstimator};
use warper_scan::{MemorySource, Sources};
use warper_vector::*;

const TRAINING: usize = 8000;
const TESTS: usize = 2000;
const JOINS: usize = 100;
const MAX_SELECTIVITY: f64 = 0.01;

#[derive(Parser)]
struct Args {
    /// A Parquet file. With none, nothing is measured.
    #[arg(requires_all = ["column", "metric"])]
    file: Option<PathBuf>,
    column: Option<String>,
    /// euclidean, manhattan, cosine, jaccard or edit; or hamming, for 64-bit codes of the vectors.
    metric: Option<String>,
    /// The paper's designs to train, such as GL+ or CardNet, or `all`.
    #[arg(long, value_delimiter = ',')]
    paper: Vec<String>,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Workload {
    training: Vec<(Point, f64)>,
    tests: Vec<((Point, f64), f64)>,
    joins: Vec<(Vec<Point>, f64, f64)>,
}

/// The sign of each vector's product with 64 random directions.
fn codes(vectors: &Points) -> ArrayRef {
    let mut random = Random::seed_from_u64(1);
    let mut direction = |_| {
        Vec::from_iter((0..vectors.width().unwrap_or(0)).map(|_| random.random_range(-1.0..1.0)))
    };
    let directions: Vec<Vec<f32>> = (0..64).map(&mut direction).collect();
    let code = |row| {
        let Point::Dense(vector) = vectors.get(row) else {
            return 0;
        };
        let side =
            |d: &Vec<f32>| u64::from(d.iter().zip(&*vector).map(|(a, b)| a * b).sum::<f32>() > 0.0);
        directions
            .iter()
            .fold(0, |code, direction| code << 1 | side(direction))
    };
    Arc::new(UInt64Array::from_iter_values(vectors.all().map(code)))
}

/// Searches from distinct rows. Each keeps a log-uniform share of the rows, under the limit.
fn searches(points: &Points, exact: &Sample) -> Vec<(Point, f64)> {
    let mut random = Random::seed_from_u64(2);
    let most = MAX_SELECTIVITY * points.len() as f64;
    let rows = rand::seq::index::sample(
        &mut random,
        points.len(),
        (TRAINING + TESTS).min(points.len()),
    );
    let draws: Vec<_> = rows
        .into_iter()
        .map(|row| (row, most.powf(random.random()) as usize))
        .collect();
    let search = |(row, rank): (usize, usize)| {
        let mut distances = exact.distances(&points.get(row))?;
        let (nearest, &mut too_far, _) =
            distances.select_nth_unstable_by(most as usize, f64::total_cmp);
        nearest.sort_unstable_by(f64::total_cmp);
        // Ties can put too many rows at one distance. The threshold lies midway to the next.
        let under = nearest.partition_point(|&distance| distance < too_far);
        let last = nearest[rank.min(under).checked_sub(1)?];
        let next = nearest
            .iter()
            .find(|&&distance| distance > last)
            .unwrap_or(&too_far);
        Some((points.get(row), (last + next) / 2.0))
    };
    draws.into_par_iter().filter_map(search).collect()
}

fn quantiles(mut errors: Vec<f64>, places: &[f64]) -> String {
    errors.sort_by(f64::total_cmp);
    let at = |place: &f64| format!("{:.2}", errors[(place * errors.len() as f64) as usize]);
    Vec::from_iter(places.iter().map(at)).join(" / ")
}

fn report(name: &str, estimator: &dyn SearchEstimator, seconds: f64, workload: &Workload) {
    let error = |estimate: Option<f64>, rows| q_error(estimate.unwrap_or(0.0), rows, 1.0);
    let (mut errors, mut times) = (Vec::new(), Vec::new());
    for ((point, threshold), rows) in &workload.tests {
        let start = Instant::now();
        let estimate = black_box(estimator.search(point, *threshold));
        times.push(start.elapsed().as_secs_f64() * 1e6);
        errors.push(error(estimate, *rows));
    }
    let joins = workload
        .joins
        .iter()
        .map(|(points, t, rows)| error(estimator.join(points, *t), *rows));
    println!(
        "| {name} | {} | {} | {} | {:.2} | {seconds:.1} |",
        quantiles(errors, &[0.5, 0.95, 0.99]),
        quantiles(joins.collect(), &[0.5, 0.95]),
        quantiles(times, &[0.5]),
        estimator.bytes() as f64 / 1e6,
    );
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (Some(file), Some(name), Some(metric)) = (&args.file, &args.column, &args.metric) else {
        return Ok(());
    };
    let metric = match metric.as_str() {
        "euclidean" => Metric::Euclidean,
        "manhattan" => Metric::Manhattan,
        "cosine" => Metric::Cosine,
        "hamming" => Metric::Hamming,
        "jaccard" => Metric::Jaccard,
        "edit" => Metric::Edit,
        other => bail!("unknown metric {other}"),
    };
    let mut reader = ParquetRecordBatchReader::try_new(File::open(file)?, usize::MAX)?;
    let table = reader.next().context("the file has no rows")??;
    let mut values = Arc::clone(table.column_by_name(name).context("no such column")?);
    if metric == Metric::Hamming {
        values = codes(&Decoded::new(&values, Metric::Cosine, None)?.points);
    }
    let points = Decoded::new(&values, metric, None)?.points;
    let table = RecordBatch::try_from_iter([("v", values)])?;
    let batches = (0..table.num_rows())
        .step_by(8192)
        .map(|at| table.slice(at, 8192.min(table.num_rows() - at)));
    let source = Arc::new(MemorySource::new(table.schema(), batches.collect()));
    let column = VectorColumn {
        table: "t".into(),
        column: 0,
        metric,
    };
    let annotator = VectorAnnotator::new(Sources::from_iter([("t".into(), source.clone() as _)]));
    let label = |searches: &[(Point, f64)]| -> Vec<Example> {
        let queries: Vec<_> = searches
            .iter()
            .map(|(p, t)| column.search(p.clone(), *t))
            .collect();
        let counted = annotator.count(&queries).into_iter().zip(queries);
        counted
            .map(|(rows, query)| Example {
                query,
                rows: rows.expect("a count"),
            })
            .collect()
    };

    let exact = Sample::new(&points, 1.0, 0);
    let mut training = searches(&points, &exact);
    let tests = training.split_off(training.len() * TRAINING / (TRAINING + TESTS));
    let mut random = Random::seed_from_u64(3);
    let join = |_| {
        let size = random.random_range(50..=200);
        let members = rand::seq::index::sample(&mut random, tests.len(), size).into_iter();
        let (members, mut thresholds): (Vec<_>, Vec<_>) = members.map(|i| tests[i].clone()).unzip();
        let threshold = *thresholds
            .select_nth_unstable_by(size / 2, f64::total_cmp)
            .1;
        let each = label(&Vec::from_iter(
            members.iter().map(|point| (point.clone(), threshold)),
        ));
        (
            members,
            threshold,
            each.iter().map(|example| example.rows).sum(),
        )
    };
    let workload = Workload {
        joins: (0..JOINS).map(join).collect(),
        tests: tests
            .iter()
            .cloned()
            .zip(label(&tests).iter().map(|e| e.rows))
            .collect(),
        training,
    };
    let start = Instant::now();
    let examples = label(&workload.training);
    let labelling = start.elapsed().as_secs_f64();

    println!("| Estimator | Search p50 / p95 / p99 | Join p50 / p95 | us | MB | Training, s |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for (name, max_share) in [("default", 1.0), ("default, 10% kept", 0.1)] {
        let start = Instant::now();
        let options = VectorSketchOptions {
            max_share,
            ..VectorSketchOptions::default()
        };
        let untrained = VectorModel::new(Arc::new(VectorSketch::new(
            source.as_ref(),
            column.clone(),
            options,
        )?));
        let (sketching, mut model) = (start.elapsed().as_secs_f64(), untrained.clone());
        let (history, _) = model.practise(&annotator, 1)?;
        let (practising, practised) = (start.elapsed().as_secs_f64(), model.clone());
        let (validation, examples) = examples.split_at(examples.len() / 10);
        model.update(&Lesson {
            examples,
            history: &history,
            validation,
            steps: 16_000,
            learning_rate: 4e-3,
            seed: 1,
        })?;
        report(
            name,
            &model,
            labelling + start.elapsed().as_secs_f64(),
            &workload,
        );
        if max_share == 1.0 {
            report(
                "default, before any query",
                &practised,
                practising,
                &workload,
            );
            report("default, untrained", &untrained, sketching, &workload);
        }
    }
    report("10% sample", &Sample::new(&points, 0.1, 1), 0.0, &workload);

    let wanted = |name: &str| {
        args.paper
            .iter()
            .any(|asked| asked == "all" || asked == name)
    };
    for design in Design::ALL
        .into_iter()
        .filter(|design| wanted(&design.to_string()))
    {
        let start = Instant::now();
        let model = PaperModel::train(design, &points, &workload.training, 1000, 1)?;
        report(
            &design.to_string(),
            &model,
            start.elapsed().as_secs_f64(),
            &workload,
        );
        if design == Design::GlPlus && wanted("all") {
            let share = model.bytes() as f64 / exact.bytes() as f64;
            report(
                "sample of GL+'s size",
                &Sample::new(&points, share, 1),
                0.0,
                &workload,
            );
        }
    }
    if wanted("CardNet") {
        let start = Instant::now();
        let model = CardNet::train(&points, &workload.training, 4000, 1)?;
        report("CardNet", &model, start.elapsed().as_secs_f64(), &workload);
    }
    if wanted("all") {
        report("1% sample", &Sample::new(&points, 0.01, 1), 0.0, &workload);
        report(
            "kernel, on a 1% sample",
            &KernelEstimator(Sample::new(&points, 0.01, 1)),
            0.0,
            &workload,
        );
        report("exact count", &exact, 0.0, &workload);
    }
    Ok(())
}
