//! Measures how slow Warper's plans get when their estimates are wrong.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{PeakRecordingPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Estimate, Estimator, Query, Source, Warper};
use warper_core::fingerprint;
use warper_exec::Stop;
use warper_sql::script;

use crate::workload::{optimized, run as query, stock, stock_on, with_warper};

const STOCK_TIME_OUT: Duration = Duration::from_secs(2);

/// Estimates each sub-plan at between 1 and 100 million rows, by a hash.
struct Random;

impl Estimator for Random {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let exponent = (fingerprint(query) % 800) as f64 / 100.0;
        Some(Estimate::point(10f64.powf(exponent), Source::Model))
    }
}

/// Runs each query of `file` once on stock, and once with random estimates.
pub async fn random_estimates(data: &str, file: &str) -> Result<()> {
    let pool = Arc::new(PeakRecordingPool::new(Arc::new(
        UnboundedMemoryPool::default(),
    )));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool) as _);
    let state = SessionStateBuilder::new_from_existing(stock_on(data).await.state());
    let stock = SessionContext::from(state.with_runtime_env(runtime.build_arc()?).build());
    let warper = Warper::builder().estimator(Arc::new(Random)).build();
    let ctx = with_warper(&stock, &warper);
    let queries = statements(Path::new(file))?;
    let mut plans = Vec::new();
    for sql in &queries {
        plans.push(optimized(&ctx, sql).await);
    }
    warper.prepare(&ctx.state(), &plans).await?;

    println!("query,stock_ms,warper_ms,stock_mb,warper_mb");
    let (mut totals, mut misses) = ([0.0; 2], 0);
    for (at, sql) in queries.iter().enumerate() {
        let megabytes = || {
            let peak = pool.peak_reserved() as f64 / 1e6;
            pool.reset_peak();
            peak
        };
        let (theirs, their_peak) = (stopped(&stock, sql).await?, megabytes());
        let (ours, our_peak) = (timed(&ctx, sql).await, megabytes());
        println!(
            "{},{theirs:.0},{ours:.0},{their_peak:.0},{our_peak:.0}",
            at + 1
        );
        totals = [totals[0] + theirs, totals[1] + ours];
        misses += usize::from(ours > 3.0 * theirs + 100.0 || our_peak > their_peak + 500.0);
    }
    println!("total,{:.0},{:.0},,", totals[0], totals[1]);
    eprintln!("{misses} queries took over 3 times stock's time plus 100 ms, or 500 MB more");
    Ok(())
}

/// One key suddenly takes a third of two generated tables that are joined on it.
pub async fn sudden_skew() -> Result<()> {
    let (ctx, warper) = (stock(), Warper::new());
    let ctx = with_warper(&ctx, &warper);
    for (name, columns, rows) in [
        (
            "posts",
            "value AS id, value * 7919 % 400000 AS author, value % 90000 AS topic",
            400_000,
        ),
        (
            "badges",
            "value * 104729 % 400000 AS owner, value % 100 AS class",
            200_000,
        ),
        ("topics", "value AS id, value % 2 AS kind", 90_000),
    ] {
        query(
            &ctx,
            &format!("CREATE TABLE {name} AS SELECT {columns} FROM range({rows})"),
        )
        .await;
    }
    let sql = "SELECT count(*) FROM posts JOIN badges ON author = owner JOIN topics t ON topic = t.id \
        WHERE class < 2 AND kind = 0";
    warper
        .prepare(&ctx.state(), &[optimized(&ctx, sql).await])
        .await?;
    println!("moment,ms\nbefore,{:.0}", timed(&ctx, sql).await);
    query(
        &ctx,
        "INSERT INTO posts SELECT value, 7, value % 90000 FROM range(200000)",
    )
    .await;
    query(
        &ctx,
        "INSERT INTO badges SELECT 7, value % 100 FROM range(100000)",
    )
    .await;
    println!("next,{:.0}", timed(&ctx, sql).await);
    warper.settle().await?;
    println!("settled,{:.0}", timed(&ctx, sql).await);
    Ok(())
}

fn statements(path: &Path) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for file in script::files(path)? {
        let parsed = script::parse(&script::read(&file)?)?;
        all.extend(parsed.iter().map(ToString::to_string));
    }
    Ok(all)
}

async fn timed(ctx: &SessionContext, sql: &str) -> f64 {
    let started = Instant::now();
    query(ctx, sql).await;
    started.elapsed().as_secs_f64() * 1e3
}

async fn stopped(stock: &SessionContext, sql: &str) -> Result<f64> {
    let started = Instant::now();
    let plan = warper_sql::sql(stock, sql)
        .await?
        .create_physical_plan()
        .await?;
    let plan = Stop::default().within(STOCK_TIME_OUT).watch(plan)?;
    match collect(plan, stock.task_ctx()).await {
        Err(error) if !Stop::has_caused(&error) => Err(error.into()),
        _ => Ok(started.elapsed().min(STOCK_TIME_OUT).as_secs_f64() * 1e3),
    }
}
