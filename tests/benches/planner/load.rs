//! Sixteen clients send ever-new queries to generated tables, while rows are inserted.

use std::time::{Duration, Instant};

use anyhow::Result;
use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::quantile;
use crate::workload::{run as query, stock, with_warper};

const CLIENTS: u64 = 16;
const TABLES: usize = 6;
const STRETCHES: usize = 10;
/// Stock DataFusion runs one query for every this many of Warper's, between Warper's stretches.
const STOCK_SHARE: usize = 5;

/// Each client waits `pause` between its queries.
pub async fn run(queries: usize, pause: Duration) -> Result<()> {
    let stock = stock();
    for table in 0..TABLES {
        query(
            &stock,
            &format!("CREATE TABLE t{table} AS {}", rows(1, 1000 << table)),
        )
        .await;
    }
    let ctx = with_warper(&stock, &Warper::new());
    let (mut ours, mut theirs, started) = (Vec::new(), Vec::new(), Instant::now());
    println!("queries,resident_mb,background_cpu_s,elapsed_s");
    for stretch in 0..STRETCHES {
        let seed = stretch as u64 * CLIENTS;
        ours.extend(clients(&ctx, seed, queries / STRETCHES, pause).await?);
        theirs.extend(clients(&stock, seed, queries / STRETCHES / STOCK_SHARE, pause).await?);
        let (resident, cpu) = (resident_megabytes()?, background_seconds()?);
        println!(
            "{},{resident:.0},{cpu:.1},{:.1}",
            ours.len(),
            started.elapsed().as_secs_f64()
        );
    }
    for (name, mut times) in [("stock", theirs), ("Warper", ours)] {
        let [p50, p99] = [0.5, 0.99].map(|share| quantile(&mut times, share));
        println!("{name}: p50 {p50:.1} ms, p99 {p99:.1} ms");
    }
    Ok(())
}

fn rows(from: usize, to: usize) -> String {
    let columns = "value AS id, value * value % 997 AS fk, value % 101 AS a, value * 7 % 1009 AS b";
    format!("SELECT {columns} FROM generate_series({from}, {to})")
}

async fn clients(
    ctx: &SessionContext,
    seed: u64,
    queries: usize,
    pause: Duration,
) -> Result<Vec<f64>> {
    let tasks = (0..CLIENTS).map(|client| {
        let (ctx, mut rng) = (ctx.clone(), StdRng::seed_from_u64(seed + client));
        tokio::spawn(async move {
            let mut times = Vec::new();
            for _ in 0..queries / CLIENTS as usize {
                let (sql, started) = (statement(&mut rng), Instant::now());
                query(&ctx, &sql).await;
                times.push(started.elapsed().as_secs_f64() * 1e3);
                match pause.is_zero() {
                    true => tokio::task::yield_now().await,
                    false => tokio::time::sleep(pause).await,
                }
            }
            times
        })
    });
    Ok(futures::future::try_join_all(tasks).await?.concat())
}

fn statement(rng: &mut StdRng) -> String {
    if rng.random_ratio(1, 1000) {
        let first = rng.random_range(100_000..1_000_000);
        return format!(
            "INSERT INTO t{} {}",
            rng.random_range(0..TABLES),
            rows(first, first + 50)
        );
    }
    let mut sql = format!("SELECT count(*) FROM t{} r0", rng.random_range(0..TABLES));
    let relations = rng.random_range(1..=3);
    for at in 1..relations {
        let (table, partner) = (rng.random_range(0..TABLES), rng.random_range(0..at));
        let key = ["fk", "b"][rng.random_range(0..2)];
        sql += &format!(" JOIN t{table} r{at} ON r{at}.id = r{partner}.{key}");
    }
    let (low, width) = (rng.random_range(0..1000), rng.random_range(1..200));
    let (filtered, most) = (rng.random_range(0..relations), rng.random_range(0..101));
    format!(
        "{sql} WHERE r0.b BETWEEN {low} AND {} AND r{filtered}.a < {most}",
        low + width
    )
}

fn resident_megabytes() -> Result<f64> {
    let pages = std::fs::read_to_string("/proc/self/statm")?;
    Ok(pages.split(' ').nth(1).unwrap_or("0").parse::<f64>()? * 4096.0 / 1e6)
}

fn background_seconds() -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in std::fs::read_dir("/proc/self/task")? {
        let thread = thread?.path();
        let read = |file| std::fs::read_to_string(thread.join(file)).unwrap_or_default();
        if read("comm").starts_with("warper") {
            nanoseconds += read("schedstat")
                .split(' ')
                .next()
                .unwrap_or("0")
                .parse::<f64>()?;
        }
    }
    Ok(nanoseconds / 1e9)
}
