use candle_core::{Device, Result, Tensor};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use warper_core::{Point, Random};
use warper_vector::kernels::{Probe, Segments, spaced, to_raw};
use warper_vector::{Points, VectorError};

use super::inputs::{Encoder, Input, Standardiser};
use super::tower::{Embedding, QuerySet, Tower};
use super::{Design, PaperModel};
use crate::trainer::{Trainer, learn_error};

/// Data segments. The paper's example code has 100, which takes six times as long to train.
const SEGMENTS: usize = 16;

/// The sampled rows that a model with no segments measures its distances to. Arbitrary.
const ANCHORS: usize = 64;

/// The settings that tuning tries. The first is used without tuning.
const CANDIDATES: [Embedding; 4] = [
    Embedding::Cnn {
        segments: 8,
        channels: 16,
        pooled: 1,
    },
    Embedding::Cnn {
        segments: 8,
        channels: 8,
        pooled: 1,
    },
    Embedding::Cnn {
        segments: 2,
        channels: 32,
        pooled: 1,
    },
    Embedding::Cnn {
        segments: 16,
        channels: 16,
        pooled: 2,
    },
];

/// The query points in a gradient step, and the learning rate. Tuned on GloVe.
pub const BATCH: usize = 64;
pub const LEARNING_RATE: f32 = 4e-3;

/// The sets of points that joins are trained on have up to `MAX_SET` points, as in the paper. There
/// are `SETS_PER_SEARCH` of them for each search.
const MAX_SET: usize = 100;
const SETS_PER_SEARCH: f64 = 0.1;

/// A set, and what a tower should give for it.
type TrainingCase<'a> = (QuerySet<'a>, Vec<f32>);

/// Maps a batch's outputs and targets to its loss.
type Loss = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl PaperModel {
    /// Trains on `searches`, whose matches in each segment of `data` it counts itself. A local
    /// model takes `steps` gradient steps, and a model that covers all the data takes four times as
    /// many.
    pub fn train(
        design: Design,
        data: &Points,
        searches: &[(Point, f64)],
        steps: usize,
        seed: u64,
    ) -> warper_vector::Result<Self> {
        let mut queries = data.take([]);
        let fitting = searches.iter().filter(|(point, _)| queries.push(point));
        let thresholds: Vec<_> = fitting.map(|search| search.1).collect();
        if data.is_empty() || queries.is_empty() {
            return Err(VectorError::Empty(data.metric()));
        }
        let wanted = if design.segments_data() { SEGMENTS } else { 1 };
        let segments = Segments::cluster_while(data, wanted, &|| true);
        let anchors = if design.segments_data() {
            segments.centres.clone()
        } else {
            data.take(spaced(data.len(), ANCHORS))
        };
        let mut model = Self {
            design,
            encoder: Encoder::new(&anchors, &queries),
            thresholds: Standardiser::of(thresholds.iter().copied()),
            global: None,
            locals: Vec::new(),
        };
        let inputs: Vec<_> = queries
            .all()
            .map(|q| model.encoder.input(&queries, q))
            .collect();
        let counts = count(
            &segments,
            &queries,
            &Vec::from_iter(thresholds.iter().copied().enumerate()),
        );
        let scale = model.thresholds;
        let search = |q: usize| QuerySet {
            members: vec![&inputs[q]],
            threshold: scale.apply(thresholds[q] as f32),
        };
        let embeddings = match (design.segments_queries(), design.is_tuned()) {
            (false, _) => &[Embedding::Mlp],
            (true, false) => &CANDIDATES[..1],
            (true, true) => &CANDIDATES[..],
        };

        let mut random = Random::seed_from_u64(seed);
        if design.routes() {
            let cases: Vec<_> = queries
                .all()
                .map(|q| (search(q), global_targets(&counts[q])))
                .collect();
            let mut global =
                Tower::new(embeddings[0], &inputs[0], segments.rows.len(), &mut random);
            fit(
                &mut global,
                &cases,
                weighted_cross_entropy,
                4 * steps,
                &mut random,
            )
            .map_err(learn_error)?;
            model.global = Some(global);
        }
        let joins = if design.pools() {
            model.join_cases(&segments, &queries, &inputs, &thresholds, &mut random)
        } else {
            segments.rows.iter().map(|_| Vec::new()).collect()
        };
        let steps = if design.segments_data() {
            steps
        } else {
            4 * steps
        };
        let local = |(segment, joins): (usize, Vec<TrainingCase>)| -> Result<Tower> {
            let random = &mut Random::seed_from_u64(seed.wrapping_add(1 + segment as u64));
            // A routed model is asked only where there is likely a match.
            let asked = queries
                .all()
                .filter(|&q| !design.routes() || counts[q][segment] > 0.0);
            let cases: Vec<_> = asked
                .map(|q| (search(q), vec![counts[q][segment].ln_1p()]))
                .collect();
            let mut tower = tune(embeddings, &inputs[0], &cases, steps / 4, random)?;
            fit(&mut tower, &cases, log_q_error, steps, random)?;
            fit(&mut tower, &joins, log_q_error, steps / 2, random)?;
            Ok(tower)
        };
        model.locals = joins
            .into_par_iter()
            .enumerate()
            .map(local)
            .collect::<Result<_>>()
            .map_err(learn_error)?;
        Ok(model)
    }

    /// For each segment, the parts of some random sets that the global model routes to it.
    fn join_cases<'a>(
        &self,
        segments: &Segments,
        queries: &Points,
        inputs: &'a [Input],
        thresholds: &[f64],
        random: &mut Random,
    ) -> Vec<Vec<TrainingCase<'a>>> {
        let mut cases: Vec<_> = segments.rows.iter().map(|_| Vec::new()).collect();
        for _ in 0..(SETS_PER_SEARCH * inputs.len() as f64) as usize {
            let size = random.random_range(1..MAX_SET);
            let members: Vec<_> = (0..size)
                .map(|_| random.random_range(queries.all()))
                .collect();
            let mut own: Vec<_> = members.iter().map(|&q| thresholds[q]).collect();
            let threshold = *own.select_nth_unstable_by(size / 2, f64::total_cmp).1;
            let counts = count(
                segments,
                queries,
                &Vec::from_iter(members.iter().map(|&q| (q, threshold))),
            );
            let members: Vec<_> = members.iter().map(|&q| &inputs[q]).collect();
            let sets = self.route(
                &members,
                self.thresholds.apply(threshold as f32),
                cases.len(),
            );
            for (segment, set) in sets
                .into_iter()
                .enumerate()
                .filter(|(_, set)| !set.members.is_empty())
            {
                let each =
                    counts.iter().map(|c| c[segment]).sum::<f32>() / set.members.len() as f32;
                cases[segment].push((set, vec![each.ln_1p()]));
            }
        }
        cases
    }
}

/// For each query and threshold, its matches in each segment.
fn count(segments: &Segments, queries: &Points, searches: &[(usize, f64)]) -> Vec<Vec<f32>> {
    let count_some = |searches: &[(usize, f64)]| {
        let queries = queries.take(searches.iter().map(|search| search.0));
        let probe = |query: usize| Probe {
            query,
            limit: to_raw(queries.metric(), searches[query].1),
        };
        let mut probes: Vec<_> = queries.all().map(probe).collect();
        let mut counts = vec![vec![0.0; segments.rows.len()]; searches.len()];
        for (segment, rows) in segments.rows.iter().enumerate() {
            segments
                .block
                .scan(rows.clone(), &queries, &mut probes, &mut |probe, hit| {
                    counts[probe.query][segment] +=
                        f32::from(hit.raw <= probe.limit + hit.error / 2.0);
                });
        }
        counts
    };
    searches
        .par_chunks(BATCH)
        .flat_map_iter(count_some)
        .collect()
}

/// For each segment, 0 if it has no match, and else the paper's weight 1 + epsilon.
fn global_targets(counts: &[f32]) -> Vec<f32> {
    let least = counts.iter().copied().fold(f32::MAX, f32::min);
    let range = (counts.iter().copied().fold(0.0, f32::max) - least).max(1.0);
    let weight = |&count: &f32| {
        if count > 0.0 {
            1.0 + (count - least) / range
        } else {
            0.0
        }
    };
    counts.iter().map(weight).collect()
}

/// The paper's global loss: missing a segment costs more, the more matches it holds.
fn weighted_cross_entropy(logits: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let shared = (logits.abs()?.neg()?.exp()? + 1.0)?.log()?;
    let (missed, wasted) = (
        (logits.neg()?.relu()? + &shared)?,
        (logits.relu()? + &shared)?,
    );
    let empty = weights.eq(0.0)?.to_dtype(weights.dtype())?;
    ((missed * weights)? + (wasted * empty)?)?.mean_all()
}

fn log_q_error(outputs: &Tensor, targets: &Tensor) -> Result<Tensor> {
    (outputs - targets)?.abs()?.mean_all()
}

/// The candidate that does best after a short training.
fn tune(
    candidates: &[Embedding],
    like: &Input,
    cases: &[TrainingCase],
    steps: usize,
    random: &mut Random,
) -> Result<Tower> {
    let mut best = (f32::INFINITY, Tower::new(candidates[0], like, 1, random));
    if candidates.len() == 1 {
        return Ok(best.1);
    }
    for &embedding in candidates {
        let mut tower = Tower::new(embedding, like, 1, random);
        let loss = fit(&mut tower, cases, log_q_error, steps, random)?;
        best = if loss < best.0 { (loss, tower) } else { best };
    }
    Ok(best.1)
}

/// Trains on most of the cases, and keeps the weights that do best on the rest. Returns their loss.
fn fit(
    tower: &mut Tower,
    cases: &[TrainingCase],
    loss: Loss,
    steps: usize,
    random: &mut Random,
) -> Result<f32> {
    if cases.is_empty() {
        return Ok(0.0);
    }
    let (validation, training) = cases.split_at(cases.len() / 10);
    let validation = Vec::from_iter(if validation.is_empty() {
        training
    } else {
        validation
    });
    let shape = tower.clone();
    let loss_of = |trainers: &[Trainer], batch: &[&TrainingCase]| {
        let targets: Vec<_> = batch.iter().flat_map(|case| &case.1).copied().collect();
        let targets = Tensor::from_vec(targets, (batch.len(), ()), &Device::Cpu)?;
        loss(
            &shape.forward(trainers, &Vec::from_iter(batch.iter().map(|case| &case.0)))?,
            &targets,
        )
    };
    let start = |networks: &[_]| {
        networks
            .iter()
            .map(Trainer::new)
            .collect::<Result<Vec<_>>>()
    };
    let members: usize = training.iter().map(|case| case.0.members.len()).sum();
    let batch = (BATCH * training.len() / members).max(8);

    let mut trainers = start(&tower.networks)?;
    let mut best = loss_of(&trainers, &validation)?.to_scalar::<f32>()?;
    for step in 1..=steps {
        let batch: Vec<_> = (0..batch).filter_map(|_| training.choose(random)).collect();
        let gradients = loss_of(&trainers, &batch)?.backward()?;
        trainers
            .iter_mut()
            .try_for_each(|trainer| trainer.step(&gradients, LEARNING_RATE))?;
        if step.is_multiple_of(steps.div_ceil(10)) {
            let averaged: Vec<_> = trainers.iter().map(Trainer::averaged).collect();
            let latest = loss_of(&start(&averaged)?, &validation)?.to_scalar::<f32>()?;
            if latest < best {
                (best, tower.networks) = (latest, averaged);
            }
        }
    }
    Ok(best)
}
