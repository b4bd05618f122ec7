//! If stock DataFusion answers a query, Warper answers it too, and never takes much longer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::common::exec_err;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_warper::{Query, Warper, WarperSessionExt};

use crate::shop::{Says, believing, choices, limited, shop, text};
use crate::workload::{run, with_warper};

/// Makes Warper build on `sales`, where stock builds on `items`.
fn few_sales(query: &Query) -> Option<f64> {
    Some(if query.relations[0].table.as_str() == "sales" {
        1.0
    } else {
        1e4
    })
}

/// Registers `picky`, which fails on every row, and counts its calls.
fn picky(ctx: &SessionContext, volatility: Volatility) -> Arc<AtomicUsize> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let refuses = Arc::new(move |_: &[_]| {
        counter.fetch_add(1, SeqCst);
        exec_err!("the app's function fails")
    });
    ctx.register_udf(create_udf("picky", vec![Int64], Int64, volatility, refuses));
    calls
}

/// A join that stock survives. No item passes the filter, so stock never reads `sales`, where
/// `picky` would fail.
const HIDDEN: &str = "FROM items i JOIN (SELECT * FROM sales WHERE picky(qty) > 1) s ON s.item = i.id WHERE kind > 99";

#[tokio::test]
async fn a_failed_plan_gives_way_to_stocks_and_repeats_pay_once() {
    let stock = shop().await;
    let calls = picky(&stock, Volatility::Immutable);
    let ctx = with_warper(&stock, &believing(few_sales));
    for select in [
        format!("SELECT count(*) {HIDDEN}"),
        format!("SELECT shop, count(*) {HIDDEN} GROUP BY shop"),
        format!("SELECT s.id {HIDDEN} ORDER BY 1"),
        format!("SELECT id FROM shops WHERE id <= (SELECT count(*) {HIDDEN})"),
    ] {
        assert_ne!(choices(&ctx, &select).await, choices(&stock, &select).await);
        assert_eq!(text(&ctx, &select).await, text(&stock, &select).await);
        assert!(calls.swap(0, SeqCst) > 0, "{select}");
        assert_eq!(choices(&ctx, &select).await, choices(&stock, &select).await);
        let plan = text(&ctx, &format!("EXPLAIN {select}")).await;
        assert!(
            plan.contains("Warper's plan failed in an earlier run"),
            "{plan}"
        );
    }
}

#[tokio::test]
async fn a_write_is_retried_below_its_sink() {
    let stock = shop().await;
    let calls = picky(&stock, Volatility::Immutable);
    let ctx = with_warper(&stock, &believing(few_sales));
    run(&ctx, "CREATE TABLE log (n BIGINT)").await;
    assert_eq!(
        text(
            &ctx,
            &format!("INSERT INTO log SELECT count(*) + 7 {HIDDEN}")
        )
        .await,
        "1"
    );
    assert!(calls.load(SeqCst) > 0);
    assert_eq!(text(&ctx, "SELECT * FROM log").await, "7");
}

#[tokio::test]
async fn an_error_that_stock_meets_too_is_stocks() {
    let ctx = with_warper(&shop().await, &believing(few_sales));
    let sql = "SELECT count(*) FROM items i JOIN sales s ON s.item = i.id WHERE shop / qty > 1 AND kind < 9";
    let error = warper_sql::sql(&ctx, sql)
        .await
        .unwrap()
        .collect()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("Divide by zero"), "{error}");
}

#[tokio::test]
async fn with_no_retry_nothing_that_can_fail_meets_a_new_row() {
    let count = format!("SELECT count(*) {HIDDEN}");
    for (volatility, once, sql, why) in [
        (Volatility::Volatile, false, &count, "picky is volatile"),
        (
            Volatility::Immutable,
            true,
            &count,
            "items can be read only once",
        ),
        (
            Volatility::Immutable,
            false,
            &format!("SELECT s.id {HIDDEN}"),
            "rows are sent while joins run",
        ),
    ] {
        let (stock, warper) = (shop().await, believing(few_sales));
        let calls = picky(&stock, volatility);
        if once {
            warper.scan_once(&stock.table_provider("items").await.unwrap());
        }
        let ctx = with_warper(&stock, &warper);
        assert_eq!(text(&ctx, sql).await, text(&stock, sql).await);
        assert_eq!(calls.load(SeqCst), 0);
        let plan = text(&ctx, &format!("EXPLAIN {sql}")).await;
        assert!(
            plan.contains("picky(sales.qty) can fail") && plan.contains(why),
            "{plan}"
        );
    }
}

#[tokio::test]
async fn a_failed_plan_gives_its_memory_back_before_stocks_starts() {
    let unlimited = shop().await;
    run(
        &unlimited,
        "CREATE TABLE keys AS SELECT value * 977 AS id, value AS n FROM range(100000)",
    )
    .await;
    run(
        &unlimited,
        "CREATE TABLE facts AS SELECT value * 977 AS id, value AS n FROM range(900000)",
    )
    .await;
    let sql = "SELECT count(*), sum(k.n + f.n) FROM keys k JOIN facts f USING (id) WHERE k.n > 0 AND f.n > 0";
    let stock = limited(&unlimited, 12 << 20);
    let small_facts = |query: &Query| {
        Some(if query.relations[0].table.as_str() == "facts" {
            1.0
        } else {
            1e6
        })
    };
    let ctx = with_warper(&stock, &believing(small_facts));
    run(&ctx, "SET warper.spill = false").await;
    assert_ne!(choices(&ctx, sql).await, choices(&stock, sql).await);
    assert_eq!(text(&ctx, sql).await, text(&stock, sql).await);
    assert_eq!(choices(&ctx, sql).await, choices(&stock, sql).await);
}

/// A learning session in which Warper builds on `sales`, and stock on `items`. In the statement,
/// the table `empty` passes no row, and the table `waiting` calls `wait` on each batch.
async fn racing(
    waiting: &str,
    empty: &str,
    wait: impl Fn() + Send + Sync + 'static,
) -> (SessionContext, Warper, String) {
    let stock = shop().await;
    let waits = Arc::new(move |args: &[ColumnarValue]| {
        wait();
        Ok(args[0].clone())
    });
    stock.register_udf(create_udf(
        "waits",
        vec![Int64],
        Int64,
        Volatility::Immutable,
        waits,
    ));
    // With `random`, no observed count corrects the plan. The `repeat` makes the query slow enough
    // to be timed.
    let sql = format!(
        "SELECT count(*), sum(a.id + b.id) FROM {waiting} a JOIN {empty} b ON a.id = b.id + 1 \
        WHERE waits(a.id) + random() > 0 AND length(repeat(b.id::varchar, 400)) + random() < 0"
    );
    let warper = Warper::builder()
        .sketches(false)
        .estimator(Arc::new(Says(few_sales)))
        .build();
    (with_warper(&stock, &warper), warper, sql)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_plan_that_proves_slower_is_reverted_for_that_statement_alone() {
    let waited = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&waited);
    let wait = move || {
        if !flag.swap(true, SeqCst) {
            std::thread::sleep(Duration::from_secs(1));
        }
    };
    let (ctx, warper, sql) = racing("sales", "items", wait).await;
    for run in 0..7 {
        assert_eq!(text(&ctx, &sql).await, "0|NULL");
        assert_eq!(waited.swap(false, SeqCst), run < 5, "run {run}");
    }
    warper.settle().await.unwrap();
    assert_eq!(
        text(&ctx, "SELECT kind FROM warper_plans()").await,
        "reverted"
    );
    run(&ctx, &sql.replace("sum(", "min(")).await;
    assert!(waited.load(SeqCst));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn a_trial_that_does_not_end_is_abandoned_and_never_repeated() {
    let (release, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    // `wait` blocks until the test ends.
    let wait = move || assert!(blocked.lock().unwrap().recv().is_err());
    let (ctx, warper, sql) = racing("items", "sales", wait).await;
    let plans = Arc::new(crate::embedding::Calls::default());
    let state = SessionStateBuilder::new_from_existing(ctx.state())
        .with_query_planner(Arc::clone(&plans) as _);
    let ctx = SessionContext::new_with_state(state.with_warper(warper).build());
    for run in 0..9 {
        assert_eq!(text(&ctx, &sql).await, "0|NULL");
        assert_eq!(
            plans.0.swap(0, SeqCst),
            if run == 5 { 2 } else { 1 },
            "run {run}"
        );
    }
    drop(release);
}
