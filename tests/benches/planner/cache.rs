//! What the cache of columns gains and costs, as workloads run again and change.

use std::time::Instant;

use anyhow::{Context, Result};
use datafusion::common::config::SqlParserOptions;
use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;
use warper_sql::statement::{Script, Statement};

use crate::quantile;
use crate::workload::{run as query, stock_on, with_warper};

const RUNS: usize = 6;

/// A session whose sketches are ready for all `workloads`.
async fn session(
    data: &str,
    mebibytes: usize,
    workloads: &[Vec<Statement>],
) -> Result<SessionContext> {
    let warper = Warper::builder().cache_bytes(mebibytes << 20).build();
    let (ctx, mut plans) = (with_warper(&stock_on(data).await, &warper), Vec::new());
    for statement in workloads.iter().flatten() {
        let plan = warper_sql::plan_query(&ctx, &statement.parsed).await?;
        plans.push(ctx.state().optimize(&plan)?);
    }
    warper.prepare(&ctx.state(), &plans).await?;
    Ok(ctx)
}

fn queries(file: &str) -> Result<Vec<Statement>> {
    let mut statements = Script::read(file.as_ref(), SqlParserOptions::default())?.statements;
    statements.retain(Statement::has_query);
    Ok(statements)
}

async fn seconds(ctx: &SessionContext, statement: &Statement) -> Result<f64> {
    let started = Instant::now();
    let plan = warper_sql::plan_query(ctx, &statement.parsed).await?;
    ctx.execute_logical_plan(plan).await?.collect().await?;
    Ok(started.elapsed().as_secs_f64())
}

async fn held_mebibytes(ctx: &SessionContext) -> String {
    let held = query(
        ctx,
        "SELECT sum(cache_bytes)::BIGINT / 1048576 FROM warper_tables()",
    )
    .await;
    datafusion::arrow::util::display::array_value_to_string(held[0].column(0), 0).unwrap()
}

/// Runs each workload several times through, and then the next. The two sessions take turns.
pub async fn runs(data: &str, mebibytes: usize, files: &[&str]) -> Result<()> {
    let workloads: Vec<_> = files
        .iter()
        .map(|file| queries(file))
        .collect::<Result<_>>()?;
    let sessions = [
        session(data, 0, &workloads).await?,
        session(data, mebibytes, &workloads).await?,
    ];
    println!("workload,run,without_s,with_s,held_mib");
    for (file, statements) in files.iter().zip(&workloads) {
        let mut times = vec![[Vec::new(), Vec::new()]; statements.len()];
        for run in 0..RUNS {
            for (at, (statement, times)) in statements.iter().zip(&mut times).enumerate() {
                for side in [(run + at) % 2, 1 - (run + at) % 2] {
                    times[side].push(seconds(&sessions[side], statement).await?);
                }
            }
            let [without, with] =
                [0, 1].map(|side| times.iter().map(|own| own[side][run]).sum::<f64>());
            let held = held_mebibytes(&sessions[1]).await;
            println!("{file},{},{without:.2},{with:.2},{held}", run + 1);
        }
        for (statement, times) in statements.iter().zip(times) {
            let [without, with] = times.map(|mut own| 1e3 * quantile(&mut own[1..], 0.5));
            if with > 1.15 * without + 3.0 {
                eprintln!(
                    "{}: {with:.1} ms after its first run, and {without:.1} without",
                    statement.name
                );
            }
        }
    }
    Ok(())
}

/// Each client runs the queries three times, from a start of its own.
pub async fn resident(data: &str, mebibytes: usize, clients: usize, file: &str) -> Result<()> {
    let workloads = [queries(file)?];
    let ctx = session(data, mebibytes, &workloads).await?;
    let tasks = (0..clients).map(|client| {
        let (ctx, own) = (ctx.clone(), workloads[0].clone());
        tokio::spawn(async move {
            let first = client * own.len() / clients;
            for at in first..first + 3 * own.len() {
                seconds(&ctx, &own[at % own.len()]).await?;
            }
            anyhow::Ok(())
        })
    });
    for task in Vec::from_iter(tasks) {
        task.await??;
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    let peak = peak.context("the kernel gives no peak")?.parse::<usize>()? >> 10;
    println!(
        "at most {peak} MiB resident, and {} in the cache",
        held_mebibytes(&ctx).await
    );
    Ok(())
}
