//! All work that Warper starts comes to an end. No test here reads the clock: if Warper lacked a
//! bound, the work that the test asks for would take hours.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use datafusion::physical_plan::collect;
use datafusion_warper::{StateStore, Warper};
use object_store::memory::InMemory;
use warper_exec::Stop;

use crate::faults::store::{Call, Interrupted};
use crate::shop::{eventually, prepare, text};
use crate::workload::{run, stock, with_warper};

#[tokio::test]
async fn a_chain_of_projections_is_not_expanded() {
    let warper = Warper::new();
    let ctx = with_warper(&stock(), &warper);
    run(
        &ctx,
        "CREATE TABLE s0 AS SELECT value AS id, value % 9 AS x FROM range(99)",
    )
    .await;
    let step = |n| {
        format!(
            "s{n} AS (SELECT id, CASE WHEN x > {n} THEN x - 1 ELSE x END AS x FROM s{})",
            n - 1
        )
    };
    let steps = Vec::from_iter((1..=40).map(step)).join(", ");
    let sql = format!("WITH {steps} SELECT count(*) FROM s40 a JOIN s0 b ON a.x = b.id");
    prepare(&warper, &ctx, &sql).await;
    assert_eq!(text(&ctx, &sql).await, "99");
}

#[tokio::test]
async fn joins_that_never_wait_are_stopped() {
    let ctx = stock();
    run(
        &ctx,
        "CREATE TABLE t AS SELECT value AS id, value % 2 AS k FROM range(2000000)",
    )
    .await;
    for on in [
        "a.k = b.k",
        "a.k = b.k AND a.id + b.id < 0",
        "a.id + b.id < 0",
    ] {
        let sql = format!("SELECT sum(a.id) FROM t a JOIN t b ON {on}");
        let plan = warper_sql::sql(&ctx, &sql).await.unwrap();
        let plan = plan.create_physical_plan().await.unwrap();
        let stop = Stop::default().within(Duration::from_millis(100));
        let outcome = collect(stop.watch(plan).unwrap(), ctx.task_ctx()).await;
        assert!(Stop::has_caused(&outcome.unwrap_err()), "{on}");
    }
}

#[tokio::test]
async fn a_trial_of_a_nested_loop_ends_at_its_deadline() {
    let warper = Warper::new();
    let ctx = with_warper(&stock(), &warper);
    run(
        &ctx,
        "CREATE TABLE points AS SELECT value AS x FROM range(1000000)",
    )
    .await;
    run(
        &ctx,
        "CREATE TABLE spans AS SELECT value * 2 AS low, value * 2 + 1 AS high FROM range(1000000)",
    )
    .await;
    let sql = "SELECT count(*) FROM points JOIN spans ON x BETWEEN low AND high";
    prepare(&warper, &ctx, sql).await;
    for _ in 0..8 {
        assert_eq!(text(&ctx, sql).await, "1000000");
    }
}

#[tokio::test]
async fn a_count_in_the_background_ends_at_its_deadline() {
    let warper = Warper::new();
    let ctx = with_warper(&stock(), &warper);
    run(
        &ctx,
        "CREATE TABLE t AS SELECT value % 2 AS k, value % 3 AS j, value AS n FROM range(60000)",
    )
    .await;
    let sql =
        "SELECT 1 FROM t a JOIN t b ON a.k = b.k JOIN t c ON b.j = c.j AND a.n + b.n + c.n > 0";
    let plans = [crate::workload::optimized(&ctx, sql).await];
    warper.learn(&ctx.state(), &plans).await.unwrap();
    assert_eq!(
        text(&ctx, "SELECT rows FROM warper_tables()").await,
        "60000"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn saving_and_forgetting_do_not_wait_for_a_sketch() {
    let (release, released) = mpsc::channel::<()>();
    let (released, is_armed, is_held) = (
        Mutex::new(released),
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicBool::new(false)),
    );
    let (armed, held) = (Arc::clone(&is_armed), Arc::clone(&is_held));
    let before = move |call| {
        if call == Call::Read && armed.load(SeqCst) {
            held.store(true, SeqCst);
            released.lock().unwrap().recv().ok();
        }
        Ok(())
    };
    let slow = Interrupted {
        name: "slow",
        files: InMemory::new(),
        before,
    };
    let state = StateStore::new(Arc::new(InMemory::new()), "state".into());
    let warper = Warper::builder().state(state).build();
    let ctx = with_warper(&stock(), &warper);
    ctx.register_object_store(&"slow://lake".parse().unwrap(), Arc::new(slow));
    run(
        &ctx,
        "COPY (SELECT * FROM range(99)) TO 'slow://lake/t.parquet'",
    )
    .await;
    run(
        &ctx,
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'slow://lake/t.parquet'",
    )
    .await;
    run(&ctx, "SELECT * FROM t").await;
    warper.settle().await.unwrap();

    is_armed.store(true, SeqCst);
    warper.allow_scans(&ctx.table_provider("t").await.unwrap());
    eventually("the sketch begun", async || is_held.load(SeqCst)).await;
    warper.save().await.unwrap();
    assert!(warper.forget("t").await.unwrap());
    drop(release);
    warper.settle().await.unwrap();
    assert_eq!(text(&ctx, "SELECT * FROM warper_tables()").await, "");
    assert!(!warper.forget("t").await.unwrap());
}

#[tokio::test]
async fn a_join_does_not_wait_out_the_cpu_budget() {
    let warper = Warper::builder().cpu_share(1e-9).build();
    let ctx = with_warper(&stock(), &warper);
    run(&ctx, "SET warper.sketch_wait_ms = 36000000").await;
    for table in ["t", "u"] {
        run(
            &ctx,
            &format!("CREATE TABLE {table} AS SELECT value AS id FROM range(50000)"),
        )
        .await;
        let sql = format!(
            "SELECT count(*) FROM {table} a JOIN {table} b USING (id) JOIN {table} c USING (id)"
        );
        assert_eq!(text(&ctx, &sql).await, "50000");
    }
    assert_eq!(
        text(&ctx, "SELECT count(rows) FROM warper_tables()").await,
        "0"
    );
}

#[tokio::test]
async fn a_sketch_of_long_texts_keeps_few_of_them() {
    let warper = Warper::new();
    let ctx = with_warper(&stock(), &warper);
    run(
        &ctx,
        "CREATE TABLE t AS SELECT value AS id, repeat(value || ' ', 4000) AS s FROM range(1000)",
    )
    .await;
    let sql = "SELECT count(*) FROM t a JOIN t b ON levenshtein(a.s, b.s) < 3 WHERE a.id < 1 AND b.id < 1";
    prepare(&warper, &ctx, sql).await;
    assert_eq!(text(&ctx, "SELECT rows FROM warper_tables()").await, "1000");
}
