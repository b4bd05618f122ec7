use std::process::Command;
use std::time::{Duration, Instant};

use datafusion::physical_plan::{displayable, execute_stream};
use datafusion_warper::Source;
use futures::{StreamExt, TryStreamExt};

use super::{Workers, blind, shop};
use crate::support::{estimate, run, text, try_run};

/// 160 million pairs, which take far longer than a test waits.
const PAIRS: &str =
    "FROM sales a JOIN sales b ON a.item % 10 = b.item % 10 WHERE a.price + b.id > 7";

/// Sends `signal` to one worker while it runs a query that streams, or one that gives only a sum.
async fn lose_a_worker(signal: &str, streams: bool) {
    let ((local, _folder), workers, warper) = (shop().await, Workers::start(None), blind());
    let ctx = workers.session(&local, Some(&warper));
    run(&ctx, "SET warper_cluster.worker_timeout_ms = 4000").await;
    let sql = match streams {
        true => format!("SELECT a.id {PAIRS}"),
        // Written so that Warper has a join to reorder, and thus a plan to fall back on.
        false => format!("SELECT sum(a.id * b.id) {PAIRS} AND a.item IN (SELECT id FROM items)"),
    };
    run(&ctx, "SET warper_cluster.worker_memory_bytes = 1000000000").await;
    let plan = ctx
        .sql(&sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    assert!(
        displayable(plan.as_ref())
            .indent(false)
            .to_string()
            .contains("FallbackExec")
    );
    let mut batches = execute_stream(plan, ctx.task_ctx()).unwrap();
    let first = tokio::time::timeout(
        Duration::from_secs(if streams { 300 } else { 2 }),
        batches.next(),
    )
    .await;
    assert_eq!(matches!(first, Ok(Some(Ok(_)))), streams, "{first:?}");

    let lost = &workers.processes[1];
    let kill = format!("kill -{signal} {}", lost.child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    let started = Instant::now();
    let error = batches
        .try_for_each(async |_| Ok(()))
        .await
        .unwrap_err()
        .to_string();
    println!("{signal}: after {:.1?}, {error}", started.elapsed());
    assert!(
        error.contains(&format!("lost the worker at {}", lost.url)),
        "{error}"
    );
    assert!(started.elapsed() < Duration::from_secs(30));

    // Nothing was learned, and Warper's plan is not blamed.
    warper.settle().await.unwrap();
    for rows in [
        &format!("SELECT a.id {PAIRS}"),
        "SELECT id FROM sales",
        "SELECT id FROM items",
    ] {
        let source = estimate(&warper, &ctx, rows).await.map(|rows| rows.source);
        assert_ne!(source, Some(Source::Observed), "{rows}");
    }
    assert!(
        !text(&ctx, &format!("EXPLAIN {sql}"))
            .await
            .contains("failed in an earlier run")
    );
    let next = try_run(&ctx, "SELECT item, count(*) FROM sales GROUP BY item").await;
    assert!(next.unwrap_err().to_string().contains("lost the worker"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_worker_that_is_killed_in_mid_query_gives_an_error() {
    lose_a_worker("KILL", true).await;
    lose_a_worker("KILL", false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_worker_that_hangs_gives_an_error() {
    lose_a_worker("STOP", false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_worker_whose_joins_never_yield_is_not_lost() {
    let ((local, _folder), workers, warper) = (shop().await, Workers::start(None), blind());
    let ctx = workers.session(&local, Some(&warper));
    run(&ctx, "SET warper_cluster.worker_timeout_ms = 4000").await;
    // Then DataFusion's own joins make 64 billion rows, and nothing lies between them and the sum.
    run(&ctx, "SET warper.enabled = false").await;
    let triples = "sales a JOIN sales b ON a.item = b.item JOIN sales c ON b.id % 2 = c.id % 2";
    let sql = format!("SELECT sum(a.price + b.price + c.price) FROM {triples}");
    let ended = tokio::time::timeout(Duration::from_secs(12), try_run(&ctx, &sql)).await;
    assert!(ended.is_err(), "{:?}", ended.unwrap().map(|(rows, _)| rows));
}
