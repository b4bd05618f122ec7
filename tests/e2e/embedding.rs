//! Warper inside an app: its planner, providers, functions and runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::TableProvider;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::operator_statistics::{StatisticsProvider, StatisticsRegistry};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper, WarperSessionExt};

use crate::shop::{BAD_ORDER, Metered, app, choices, estimate, eventually, prepare, shop, text};
use crate::workload::{optimized, run, stock, with_warper};

/// A query planner or statistics provider of an app's, which counts its calls.
#[derive(Debug, Default)]
pub struct Calls(pub AtomicUsize);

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
    let ctx = SessionContext::new_with_state(state.build());
    // A switch would plan the query a second time.
    run(&ctx, "SET warper.replan = false").await;
    planner.0.store(0, SeqCst);
    run(&ctx, BAD_ORDER).await;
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
        Arc::default(),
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

/// A provider that plans a query of its own for each scan.
#[derive(Debug)]
struct Nested(LogicalPlan);

#[async_trait]
impl TableProvider for Nested {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        (Calls::default().create_physical_plan(&self.0, session)).await
    }
}

#[tokio::test]
async fn a_providers_own_query_does_not_report_rows_for_the_one_around_it() {
    let (ctx, warper) = app().await;
    let inner = "SELECT item FROM sales JOIN shops ON shop = shops.id WHERE area = 1";
    let nested = Nested(optimized(&ctx, inner).await);
    ctx.register_table("nested", Arc::new(nested)).unwrap();
    let sql = "SELECT item FROM nested JOIN items ON item = items.id WHERE kind = 1";
    let rows: usize = run(&ctx, sql).await.iter().map(|b| b.num_rows()).sum();
    warper.settle().await.unwrap();
    let counted = estimate(&warper, &ctx, sql).await.unwrap();
    assert_eq!(
        (counted.rows, counted.source),
        (rows as f64, Source::Observed)
    );
}
