//! Warper inside an app: its planner and providers, its tables, and learning as it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::{TableProvider, TableType};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::operator_statistics::{StatisticsProvider, StatisticsRegistry};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_warper::{Source, Warper, WarperSessionExt};
use futures::StreamExt;
use warper_core::q_error;

use crate::shop::{BAD_ORDER, choices, estimate, eventually, prepare, reference, shop, text};
use crate::workload::{counted, labelled, optimized, run, stock, stock_on, with_warper};

/// Counts its calls, as an app's planner or statistics provider.
#[derive(Debug, Default)]
struct Calls(AtomicUsize);

#[async_trait]
impl QueryPlanner for Calls {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, SeqCst);
        DefaultPhysicalPlanner::default()
            .create_physical_plan(plan, session)
            .await
    }
}

impl StatisticsProvider for Calls {
    fn matches(&self, _: &dyn ExecutionPlan) -> bool {
        self.0.fetch_add(1, SeqCst);
        false
    }
}

/// A provider that Warper knows nothing about, and that counts its scans.
#[derive(Debug)]
struct Metered(Arc<dyn TableProvider>, AtomicUsize);

#[async_trait]
impl TableProvider for Metered {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.1.fetch_add(1, SeqCst);
        self.0.scan(session, columns, &[], limit).await
    }
}

async fn app() -> (SessionContext, Warper) {
    let warper = Warper::builder().cpu_share(1.0).build();
    (with_warper(&shop().await, &warper), warper)
}

#[tokio::test]
async fn the_apps_planner_and_providers_are_kept_even_if_installed_twice() {
    let (planner, provider) = (Arc::new(Calls::default()), Arc::new(Calls::default()));
    let state = SessionStateBuilder::new_from_existing(shop().await.state())
        .with_query_planner(Arc::clone(&planner) as _)
        .with_statistics_registry(StatisticsRegistry::with_providers(vec![
            Arc::clone(&provider) as _,
        ]))
        .with_warper(Warper::new())
        .with_warper(Warper::new());
    run(&SessionContext::new_with_state(state.build()), BAD_ORDER).await;
    assert_eq!(planner.0.load(SeqCst), 1);
    assert!(provider.0.load(SeqCst) > 0);
}

#[tokio::test]
async fn the_first_join_is_already_reordered() {
    let (ctx, _) = app().await;
    run(&ctx, "SET warper.sketch_wait_ms = 60000").await;
    let first = choices(&ctx, BAD_ORDER).await;
    run(&ctx, "SET warper.join_order = false").await;
    assert_ne!(first, choices(&ctx, BAD_ORDER).await);
}

#[test]
fn a_runtime_with_one_thread_and_no_timer_is_enough() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.block_on(async {
        let stock = shop().await;
        let ctx = with_warper(&stock, &Warper::new());
        assert_eq!(text(&ctx, BAD_ORDER).await, text(&stock, BAD_ORDER).await);
    });
}

#[tokio::test]
async fn data_frames_are_estimated_like_sql() {
    let (ctx, warper) = app().await;
    let items = ctx
        .table("items")
        .await
        .unwrap()
        .filter(col("kind").eq(lit(4)))
        .unwrap();
    let joined = ctx
        .table("sales")
        .await
        .unwrap()
        .join(items, JoinType::Inner, &["item"], &["id"], None)
        .unwrap();
    let plans = [joined.clone().into_optimized_plan().unwrap()];
    warper.prepare(&ctx.state(), &plans).await.unwrap();
    let estimate = warper.estimate(&ctx.state(), &plans[0]).unwrap().unwrap();
    assert!(q_error(estimate.rows, joined.count().await.unwrap() as f64, 1.0) < 1.3);
}

#[tokio::test]
async fn many_kinds_of_sql_are_estimated_within_a_factor_of_two() {
    let (ctx, warper) = app().await;
    for sql in [
        "SELECT * FROM sales WHERE qty IN (1, 2) OR NOT shop < 45",
        "SELECT * FROM sales WHERE qty > shop AND abs(item - 200) < 100",
        "SELECT * FROM sales s JOIN items i ON s.item = i.id WHERE name LIKE '%1%'",
        "SELECT * FROM items a JOIN items b ON a.name = b.name WHERE a.kind < 3",
        "SELECT * FROM sales a JOIN sales b ON a.item = b.item AND a.shop = b.shop WHERE a.qty = 1",
        "SELECT * FROM sales s JOIN items i ON s.item = i.id AND s.qty > i.kind + 6",
        "SELECT * FROM sales s, items i, shops h WHERE s.item = i.id AND s.shop = h.id AND h.area = i.kind",
        "SELECT * FROM items i LEFT JOIN sales s ON s.item = i.id AND s.qty = 0",
        "SELECT * FROM items i WHERE EXISTS (SELECT 1 FROM sales s WHERE s.item = i.id)",
        "SELECT * FROM items i WHERE NOT EXISTS (SELECT 1 FROM sales s WHERE s.item = i.id)",
        "SELECT a.id FROM sales a JOIN items b ON a.item = b.id LEFT SEMI JOIN shops h ON h.id = a.item AND h.id = b.id AND area = 2",
        "SELECT shop, qty, count(*) FROM sales GROUP BY shop, qty",
        "SELECT DISTINCT item FROM sales WHERE qty = 3",
        "SELECT id FROM items UNION ALL SELECT id FROM sales WHERE qty = 3",
    ] {
        prepare(&warper, &ctx, sql).await;
        let estimate = estimate(&warper, &ctx, sql).await.unwrap();
        let rows: usize = run(&ctx, sql)
            .await
            .iter()
            .map(|batch| batch.num_rows())
            .sum();
        assert!(
            q_error(estimate.rows, rows as f64, 1.0) <= 2.0,
            "{sql}: {estimate:?} for {rows}"
        );
    }
}

const HAVING: &str = "SELECT item FROM sales GROUP BY item HAVING count(*) > 160";

#[tokio::test]
async fn a_count_is_reused_until_the_data_changes() {
    let (ctx, warper) = app().await;
    for change in [
        "INSERT INTO sales VALUES (0, 0, 0, 0)",
        "UPDATE sales SET item = 1 WHERE qty = 0",
        "DELETE FROM sales WHERE qty = 1",
    ] {
        let rows: usize = run(&ctx, HAVING)
            .await
            .iter()
            .map(|batch| batch.num_rows())
            .sum();
        warper.settle().await.unwrap();
        let observed = estimate(&warper, &ctx, HAVING).await.unwrap();
        assert_eq!(
            (observed.source, observed.rows),
            (Source::Observed, rows as f64)
        );
        run(&ctx, change).await;
        assert_ne!(
            estimate(&warper, &ctx, HAVING).await.unwrap().source,
            Source::Observed
        );
        warper.settle().await.unwrap();
        assert_ne!(
            estimate(&warper, &ctx, HAVING).await.unwrap().source,
            Source::Observed
        );
    }
    assert!(
        text(&ctx, "SELECT * FROM warper_drifts()")
            .await
            .contains("sales|data")
    );
}

#[tokio::test]
async fn counts_cut_short_are_not_labels() {
    let (ctx, warper) = app().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sorted.parquet").display().to_string();
    run(&ctx, &format!("COPY (SELECT * FROM sales ORDER BY id) TO '{file}' OPTIONS ('format.max_row_group_size' 1000)")).await;
    run(
        &ctx,
        &format!("CREATE EXTERNAL TABLE sorted STORED AS PARQUET LOCATION '{file}'"),
    )
    .await;
    let (probe, build) = (
        "SELECT id FROM sorted WHERE qty < 9",
        "SELECT id FROM shops WHERE area = 1",
    );
    let pruned = format!("SELECT p.id FROM ({probe}) p JOIN ({build}) b ON p.id = b.id");
    prepare(&warper, &ctx, &pruned).await;
    run(&ctx, &pruned).await;
    run(&ctx, &format!("{probe} LIMIT 3")).await;
    run(&ctx, &format!("{probe} ORDER BY id LIMIT 3")).await;
    let mut cancelled = warper_sql::sql(&ctx, probe)
        .await
        .unwrap()
        .execute_stream()
        .await
        .unwrap();
    cancelled.next().await.unwrap().unwrap();
    drop(cancelled);
    warper.settle().await.unwrap();

    for (sql, source) in [
        (&*pruned, Source::Observed),
        (build, Source::Observed),
        (probe, Source::Sketch),
    ] {
        assert_eq!(
            estimate(&warper, &ctx, sql).await.unwrap().source,
            source,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn tables_of_one_name_are_told_apart() {
    let warper = Warper::new();
    let sessions = [
        with_warper(&stock(), &warper),
        with_warper(&stock(), &warper),
    ];
    let sql = "SELECT * FROM t WHERE value > 0";
    for round in [1, 10] {
        for (ctx, rows) in sessions.iter().zip([round * 7, round * 30]) {
            run(
                ctx,
                &format!("CREATE OR REPLACE TABLE t AS SELECT * FROM generate_series(1, {rows})"),
            )
            .await;
            assert_eq!(estimate(&warper, ctx, sql).await, None);
            prepare(&warper, ctx, sql).await;
            assert_eq!(
                estimate(&warper, ctx, sql).await.unwrap().rows,
                f64::from(rows)
            );
        }
    }
    assert_eq!(
        text(&sessions[0], "SELECT name, rows FROM warper_tables()").await,
        "t|70"
    );
}

#[tokio::test]
async fn status_shows_plans_and_accuracy_but_no_literals() {
    let (ctx, warper) = app().await;
    prepare(&warper, &ctx, BAD_ORDER).await;
    run(&ctx, BAD_ORDER).await;
    warper.settle().await.unwrap();
    let plans = text(&ctx, "SELECT * FROM warper_plans()").await;
    assert!(
        plans.contains("reordered|(((sales sales) items) shops) to") && !plans.contains("item 4"),
        "{plans}"
    );
    assert_eq!(
        text(
            &ctx,
            "SELECT name FROM warper_accuracy() WHERE q_error_p50 < 2"
        )
        .await,
        "items\nsales\nshops"
    );
    let stranger = with_warper(&stock(), &warper);
    for view in ["tables", "accuracy", "plans", "drifts"] {
        assert_eq!(
            text(&stranger, &format!("SELECT * FROM warper_{view}()")).await,
            ""
        );
    }
}

#[tokio::test]
async fn an_unknown_provider_is_read_only_after_the_app_allows_it() {
    let (ctx, warper) = app().await;
    let metered = Arc::new(Metered(
        ctx.table_provider("items").await.unwrap(),
        AtomicUsize::new(0),
    ));
    let provider = Arc::clone(&metered) as Arc<dyn TableProvider>;
    ctx.register_table("remote", Arc::clone(&provider)).unwrap();
    let sql = "SELECT count(*) FROM remote r JOIN sales s ON s.item = r.id WHERE kind = 1";
    run(&ctx, sql).await;
    warper
        .learn(&ctx.state(), &[optimized(&ctx, sql).await])
        .await
        .unwrap();
    assert_eq!(metered.1.load(SeqCst), 1);

    warper.allow_scans(&provider);
    warper.settle().await.unwrap();
    assert_eq!(
        estimate(&warper, &ctx, "SELECT * FROM remote WHERE kind < 2")
            .await
            .unwrap()
            .rows,
        100.0
    );
}

#[tokio::test]
async fn an_apps_function_runs_on_samples_only_if_allowed() {
    use datafusion::arrow::datatypes::DataType::Int64;
    use datafusion::logical_expr::{Volatility, create_udf};
    for (builder, source) in [
        (Warper::builder(), Source::Guess),
        (Warper::builder().allow_function("abs"), Source::Sketch),
    ] {
        let (warper, calls) = (builder.build(), Arc::new(AtomicUsize::new(0)));
        let (ctx, counter) = (with_warper(&shop().await, &warper), Arc::clone(&calls));
        let identity = Arc::new(move |args: &[_]| {
            counter.fetch_add(1, SeqCst);
            Ok(datafusion::logical_expr::ColumnarValue::clone(&args[0]))
        });
        ctx.register_udf(create_udf(
            "abs",
            vec![Int64],
            Int64,
            Volatility::Immutable,
            identity,
        ));
        let sql = "SELECT * FROM items WHERE abs(kind) = 1";
        prepare(&warper, &ctx, sql).await;
        assert_eq!(estimate(&warper, &ctx, sql).await.unwrap().source, source);
        assert_eq!(calls.load(SeqCst) > 0, source == Source::Sketch);
    }
}

#[tokio::test]
async fn a_dropped_table_and_a_dropped_warper_are_let_go() {
    let (stock, model) = (shop().await, Arc::new(crate::shop::Says(|_: &_| None)));
    let warper = Warper::builder().estimator(Arc::clone(&model) as _).build();
    let ctx = with_warper(&stock, &warper);
    prepare(&warper, &ctx, BAD_ORDER).await;
    let sales = Arc::downgrade(&ctx.table_provider("sales").await.unwrap());
    run(&ctx, "DROP TABLE sales").await;
    eventually("the table freed", async || sales.strong_count() == 0).await;
    drop((ctx, warper));
    eventually("the thread end", async || Arc::strong_count(&model) == 1).await;
}

#[tokio::test]
async fn files_that_change_or_break_are_noticed_and_queries_go_on() {
    let (ctx, warper) = app().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.parquet").display().to_string();
    let write = async |rows: usize| {
        run(
            &ctx,
            &format!("COPY (SELECT * FROM generate_series(1, {rows})) TO '{file}'"),
        )
        .await
    };
    write(100).await;
    run(
        &ctx,
        &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"),
    )
    .await;
    let sql = "SELECT * FROM t WHERE value > 0";
    prepare(&warper, &ctx, sql).await;
    let sees = async |rows| {
        estimate(&warper, &ctx, sql)
            .await
            .is_some_and(|e| e.rows == rows)
    };
    assert!(sees(100.0).await);

    std::fs::write(&file, "half written").unwrap();
    assert!(
        warper
            .settle()
            .await
            .unwrap_err()
            .to_string()
            .starts_with("cannot read table t")
    );
    assert_eq!(
        text(
            &ctx,
            "SELECT count(*) FROM sales s JOIN shops h ON s.shop = h.id"
        )
        .await,
        "40000"
    );
    write(900).await;
    eventually("the new file", async || sees(900.0).await).await;
}

#[tokio::test]
async fn counts_of_the_travel_subplans_are_exact() {
    let Some(travel) = reference("data/travel") else {
        return;
    };
    let (ctx, mut plans) = (stock_on(&travel).await, Vec::new());
    let (queries, expected): (Vec<_>, Vec<_>) = labelled(travel.join("subplans.sql"))
        .into_iter()
        .map(|(sql, rows)| (sql, Some(rows as u64)))
        .unzip();
    for sql in &queries {
        plans.push(counted(&ctx, sql).await);
    }
    assert_eq!(
        Warper::new().count(&ctx.state(), &plans).await.unwrap(),
        expected
    );
}

#[tokio::test]
async fn estimates_recover_by_themselves_after_later_rows_arrive() {
    let Some(travel) = reference("data/travel") else {
        return;
    };
    let warper = Warper::builder().cpu_share(1.0).build();
    let ctx = with_warper(&stock(), &warper);
    let mut inserts = Vec::new();
    for table in [
        "badges",
        "comments",
        "postlinks",
        "posts",
        "tags",
        "users",
        "votes",
    ] {
        let file = travel
            .join(format!("{table}.parquet"))
            .canonicalize()
            .unwrap();
        run(
            &ctx,
            &format!(
                "CREATE EXTERNAL TABLE all_{table} STORED AS PARQUET LOCATION '{}'",
                file.display()
            ),
        )
        .await;
        let early = match table {
            "tags" => "true",
            "badges" => "date < '2015-01-01'",
            _ => "creationdate < '2015-01-01'",
        };
        run(
            &ctx,
            &format!("CREATE TABLE {table} AS SELECT * FROM all_{table} WHERE {early}"),
        )
        .await;
        inserts.push(format!(
            "INSERT INTO {table} SELECT * FROM all_{table} WHERE ({early}) IS NOT TRUE"
        ));
    }
    let mut workload = Vec::new();
    for (sql, rows) in labelled(travel.join("queries.sql"))
        .into_iter()
        .filter(|(_, rows)| *rows < 2e6)
    {
        run(&ctx, &sql).await;
        workload.push((counted(&ctx, &sql).await, rows));
    }
    let median_error = || {
        let error = |(plan, rows): &(_, f64)| {
            warper
                .estimate(&ctx.state(), plan)
                .unwrap()
                .map_or(1e9, |e| q_error(e.rows, *rows, 1.0))
        };
        let mut errors: Vec<_> = workload.iter().map(error).collect();
        errors.sort_by(f64::total_cmp);
        errors[errors.len() / 2]
    };
    eventually("sketches of the early rows", async || {
        (2.0..1e3).contains(&median_error())
    })
    .await;
    for insert in inserts {
        run(&ctx, &insert).await;
    }
    eventually("estimates of all rows", async || median_error() < 1.15).await;
}
