//! Sessions, and files of queries.

use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{Warper, WarperSessionExt};
use warper_files::{self as files, Storage};

/// Stock DataFusion, on two partitions whatever the machine.
pub fn stock() -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2))
}

/// A session with Warper, on the tables and memory pool of `stock`.
pub fn with_warper(stock: &SessionContext, warper: &Warper) -> SessionContext {
    let state = SessionStateBuilder::new_from_existing(stock.state());
    SessionContext::new_with_state(state.with_warper(warper.clone()).build())
}

/// Stock DataFusion, on each file of a folder.
pub async fn stock_on(folder: impl AsRef<Path>) -> SessionContext {
    stock_in(folder, Storage::Disk).await
}

pub async fn stock_in(folder: impl AsRef<Path>, storage: Storage) -> SessionContext {
    let ctx = stock();
    for (name, path) in files::tables_in(folder.as_ref()).unwrap() {
        let path = path.to_str().unwrap();
        files::register(&ctx, &name, path, storage).await.unwrap();
    }
    ctx
}

pub async fn run(ctx: &SessionContext, sql: &str) -> Vec<RecordBatch> {
    let ran = async { warper_sql::sql(ctx, sql).await?.collect().await };
    ran.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn optimized(ctx: &SessionContext, sql: &str) -> LogicalPlan {
    warper_sql::sql(ctx, sql)
        .await
        .unwrap()
        .into_optimized_plan()
        .unwrap()
}

/// The plan of the rows that a `SELECT COUNT(*)` counts.
pub async fn counted(ctx: &SessionContext, sql: &str) -> LogicalPlan {
    let mut plan = &optimized(ctx, sql).await;
    while !matches!(plan, LogicalPlan::Aggregate(_)) {
        plan = plan.inputs()[0];
    }
    plan.inputs()[0].clone()
}

/// The lines of a file that read `SQL; -- card=N`.
pub fn labelled(file: impl AsRef<Path>) -> Vec<(String, f64)> {
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().filter_map(|line| {
        let (sql, label) = line.split_once("; -- card=")?;
        Some((sql.to_owned(), label.split(' ').next()?.parse().ok()?))
    });
    lines.collect()
}
