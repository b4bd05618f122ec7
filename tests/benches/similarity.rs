//! Distance joins on a column of vectors in memory, against DataFusion's nested loop.
//!
//! `cargo bench --bench similarity -- FILE` takes a Parquet file with the columns `id` and
//! `vector`. The thresholds suit GloVe's first 100,000 words.

#[path = "../support/forced.rs"]
mod forced;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::catalog::MemTable;
use datafusion::prelude::SessionConfig;
use forced::Replace;
use warper_exec::{SimilarityOptions, Strategy};
use warper_vector::{Decoded, Index};

const ROOMY: usize = 8 << 30;
const SMALL: usize = 16_000_000;
const QUERIES: usize = 200;

/// The best time of some runs, and the last result.
async fn best<T>(runs: usize, run: impl AsyncFn() -> Result<T>) -> Result<(f64, T)> {
    let mut least = f64::INFINITY;
    for _ in 1..runs {
        let start = Instant::now();
        run().await?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    let (start, result) = (Instant::now(), run().await?);
    Ok((least.min(start.elapsed().as_secs_f64()), result))
}

async fn join(
    left: &RecordBatch,
    right: &[RecordBatch],
    threshold: f64,
    pool: usize,
    strategy: Option<Strategy>,
) -> Result<()> {
    let options = strategy.map(|strategy| SimilarityOptions {
        strategy,
        budget: pool,
    });
    let context = forced::session(
        SessionConfig::new(),
        pool,
        options.map_or(Replace::Nothing, Replace::DistanceJoins),
    )?;
    let cores = context.copied_config().target_partitions();
    let partitions = right.chunks(right.len().div_ceil(cores)).map(<[_]>::to_vec);
    context.register_table(
        "b",
        Arc::new(MemTable::try_new(left.schema(), partitions.collect())?),
    )?;
    context.register_batch("a", left.clone())?;
    let sql = format!(
        "SELECT count(*), sum(a.id + b.id) FROM a JOIN b ON array_distance(a.vector, b.vector) <= {threshold}"
    );
    let runs = if strategy.is_some() && left.num_rows() == QUERIES {
        9
    } else {
        1
    };
    let (seconds, result) = best(runs, async || {
        Ok(warper_sql::sql(&context, &sql).await?.collect().await?)
    })
    .await?;
    let pairs = result[0].column(0).as_primitive::<Int64Type>().value(0);
    let (rows, name) = (
        left.num_rows(),
        strategy.map_or("stock".into(), |s| format!("{s:?}")),
    );
    println!(
        "{rows:6} rows  {:4} MB  {name:8} {:8.1} ms  {pairs} pairs",
        pool / 1_000_000,
        seconds * 1e3
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Some(file) = std::env::args().skip(1).find(|arg| !arg.starts_with("--")) else {
        return Ok(());
    };
    let (schema, batches) = warper_sim::files::read(&file).await?;
    let whole = concat_batches(&schema, &batches)?;
    let rows = whole.num_rows();
    let batches = (0..rows)
        .step_by(4096)
        .map(|at| whole.slice(at, 4096.min(rows - at)));
    let (few, batches) = (whole.slice(0, QUERIES), Vec::from_iter(batches));

    let (seconds, pairs) = best(9, async || {
        use rayon::prelude::*;
        let index = Index::new(
            Decoded::new(&few["vector"], warper_core::Metric::Euclidean, None)?,
            Strategy::Blocked,
        );
        let count = |batch: &RecordBatch| {
            let (mut search, mut pairs) = (index.search(&batch["vector"], None, 3.0, None)?, 0);
            while search.advance(&index, None, |_| pairs += 1) {}
            Ok(pairs)
        };
        batches.par_iter().map(count).sum::<Result<u64>>()
    })
    .await?;
    println!(
        "{QUERIES:6} rows  the kernel alone  {:8.1} ms  {pairs} candidates",
        seconds * 1e3
    );
    for strategy in [None, Some(Strategy::Blocked)] {
        join(&few, &batches, 3.0, ROOMY, strategy).await?;
    }
    for (pool, strategy) in [
        (ROOMY, Strategy::Blocked),
        (ROOMY, Strategy::Pruned),
        (SMALL, Strategy::Blocked),
    ] {
        join(&whole, &batches, 2.3, pool, Some(strategy)).await?;
    }
    Ok(())
}
