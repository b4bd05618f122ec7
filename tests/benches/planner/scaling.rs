//! Each kind of work on generated tables, and again on ten times as much of its input.

use std::time::Instant;

use anyhow::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;

use crate::workload::{optimized, run as query, stock, with_warper};

const FACTS: usize = 2_000_000;
const VECTORS: usize = 100_000;
const QUERIES: usize = 100;
const RUNS: usize = 3;

pub async fn run() -> Result<()> {
    let (small, large) = (fastest(1).await?, fastest(10).await?);
    println!("work,usual_s,tenfold_s,ratio");
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!("{name},{small:.4},{large:.4},{:.1}", large / small);
    }
    Ok(())
}

/// The fastest time of each kind of work over several runs, since noise only ever adds time.
async fn fastest(factor: usize) -> Result<Vec<(&'static str, f64)>> {
    let mut best = measure(factor).await?;
    for _ in 1..RUNS {
        for (best, (_, seconds)) in best.iter_mut().zip(measure(factor).await?) {
            best.1 = best.1.min(seconds);
        }
    }
    Ok(best)
}

async fn measure(factor: usize) -> Result<Vec<(&'static str, f64)>> {
    let (ctx, warper) = tables(FACTS * factor).await;
    let (state, plans) = (ctx.state(), joins(&ctx, QUERIES).await);
    let sketching = timed(warper.prepare(&state, &plans)).await?;
    let counting = timed(warper.count(&state, &plans)).await?;
    let planning = timed(async {
        for plan in &plans {
            let planner = state.query_planner();
            planner.create_physical_plan(plan, &state).await?;
        }
        anyhow::Ok(())
    });
    let planning = planning.await?;

    // Training's input is queries, so the tables stay small.
    let (ctx, warper) = tables(FACTS / 20).await;
    let (state, plans) = (ctx.state(), joins(&ctx, QUERIES * factor).await);
    warper.prepare(&state, &plans).await?;
    let learning = timed(warper.learn(&state, &plans)).await?;

    let coordinates = ["random()"; 32].join(", ");
    let vector = format!("arrow_cast([{coordinates}], 'FixedSizeList(32, Float32)')");
    for (name, rows) in [("few", 200), ("many", VECTORS * factor)] {
        let select = format!("SELECT {vector} AS v FROM range({rows})");
        query(&ctx, &format!("CREATE TABLE {name} AS {select}")).await;
    }
    let near = "SELECT count(*) FROM few JOIN many ON array_distance(few.v, many.v) <= 1.2";
    let plans = [optimized(&ctx, near).await];
    let vector_model = timed(warper.prepare(&state, &plans)).await?;
    let joining = timed(async { anyhow::Ok(query(&ctx, near).await) }).await?;
    Ok(vec![
        ("sketching", sketching),
        ("counting", counting),
        ("planning", planning),
        ("learning", learning),
        ("vector model", vector_model),
        ("similarity join", joining),
    ])
}

async fn timed<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<f64, E> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64())
}

/// `facts`, with skewed keys into `items` and `shops`.
async fn tables(facts: usize) -> (SessionContext, Warper) {
    let (ctx, items) = (stock(), facts / 10);
    let skewed = format!("value * value % 1000003 * (value % 1009) % {items}");
    let fact = format!("{skewed} AS item, value % 1000 AS shop, value * 7 % 997 AS amount");
    for (name, columns, rows) in [
        ("facts", &*fact, facts),
        ("items", "value AS id, value % 101 AS kind", items),
        ("shops", "value AS id, value % 13 AS area", 1000),
    ] {
        let select = format!("SELECT {columns} FROM range({rows})");
        query(&ctx, &format!("CREATE TABLE {name} AS {select}")).await;
    }
    // With no share of the CPU, no background work runs beside what is timed.
    let warper = Warper::builder().cpu_share(0.0).build();
    (with_warper(&ctx, &warper), warper)
}

async fn joins(ctx: &SessionContext, count: usize) -> Vec<LogicalPlan> {
    let mut plans = Vec::new();
    for n in 0..count {
        let (amount, kind, area) = (n * 37 % 997, n * 11 % 101, n % 13);
        let sql = format!(
            "SELECT amount FROM facts JOIN items i ON item = i.id JOIN shops s ON shop = s.id \
             WHERE amount < {amount} AND kind >= {kind} AND area <= {area}"
        );
        plans.push(optimized(ctx, &sql).await);
    }
    plans
}
