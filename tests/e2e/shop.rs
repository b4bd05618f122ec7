//! Generated tables and helpers for the tests of the planner.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Estimate, JoinChoice, Warper, plan_choices};

pub use crate::beliefs::{Says, believing};
use crate::operators::sorted_rows;
use crate::workload::{optimized, run, stock, with_warper};

/// Stock DataFusion on `sales`, with skewed keys, and `items` and `shops`.
pub async fn shop() -> SessionContext {
    crate::faults::log::record();
    let ctx = stock();
    let sales = "value AS id, value * value % 499 AS item, value % 50 AS shop, value % 11 AS qty";
    for (name, columns, rows) in [
        ("sales", sales, 40_000),
        (
            "items",
            "value AS id, value % 10 AS kind, 'item ' || value AS name",
            500,
        ),
        ("shops", "value AS id, value % 5 AS area", 50),
    ] {
        let select = format!("SELECT {columns} FROM generate_series(0, {rows} - 1)");
        run(&ctx, &format!("CREATE TABLE {name} AS {select}")).await;
    }
    ctx
}

/// The same tables, with a Warper whose background work may use a whole core.
pub async fn app() -> (SessionContext, Warper) {
    let warper = Warper::builder().cpu_share(1.0).build();
    (with_warper(&shop().await, &warper), warper)
}

/// Joins `sales` with itself before the filters that make it small.
pub const BAD_ORDER: &str = "SELECT count(*) FROM sales a JOIN sales b ON a.item = b.item \
    JOIN items i ON i.id = b.item JOIN shops s ON s.id = a.shop WHERE i.name = 'item 4' AND s.area = 1";

/// The same tables under a memory limit.
pub fn limited(ctx: &SessionContext, bytes: usize) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0);
    let state = SessionStateBuilder::new_from_existing(ctx.state());
    SessionContext::new_with_state(state.with_runtime_env(runtime.build_arc().unwrap()).build())
}

/// A provider that Warper knows nothing about, and that counts its scans.
#[derive(Debug)]
pub struct Metered(pub Arc<dyn TableProvider>, pub Arc<AtomicUsize>);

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

pub async fn prepare(warper: &Warper, ctx: &SessionContext, sql: &str) {
    let plans = [optimized(ctx, sql).await];
    warper.prepare(&ctx.state(), &plans).await.unwrap();
}

pub async fn estimate(warper: &Warper, ctx: &SessionContext, sql: &str) -> Option<Estimate> {
    warper
        .estimate(&ctx.state(), &optimized(ctx, sql).await)
        .unwrap()
}

pub async fn choices(ctx: &SessionContext, sql: &str) -> Vec<JoinChoice> {
    let query = warper_sql::sql(ctx, sql).await.unwrap();
    plan_choices(&query.create_physical_plan().await.unwrap())
}

/// The rows of a statement as lines of text.
pub async fn text(ctx: &SessionContext, sql: &str) -> String {
    sorted_rows(&run(ctx, sql).await).join("\n")
}

/// Waits for the background thread to make `condition` true. The limit only ends a failing test.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(
            started.elapsed() < Duration::from_secs(300),
            "never saw {what}"
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// A file of the reference data, which is not in the repository.
pub fn reference(path: &str) -> PathBuf {
    let beside_checkout = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    let root = std::env::var_os("WARPER_TEST_REFERENCE").map_or_else(beside_checkout, Into::into);
    let path = root.join(path);
    assert!(path.exists(), "no {path:?}; set WARPER_TEST_REFERENCE");
    path
}
