use std::path::Path;
use std::process::{Command, Output};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{Estimate, Warper};

use crate::rows::rows_in_order;

pub type Plan = Arc<dyn ExecutionPlan>;

/// Two partitions, whatever the machine.
pub fn config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(2)
}

pub async fn try_run(ctx: &SessionContext, sql: &str) -> Result<(Vec<RecordBatch>, Plan)> {
    let plan = ctx.sql(sql).await?.create_physical_plan().await?;
    Ok((collect(Arc::clone(&plan), ctx.task_ctx()).await?, plan))
}

pub async fn run(ctx: &SessionContext, sql: &str) -> (Vec<RecordBatch>, Plan) {
    let ran = try_run(ctx, sql).await;
    ran.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn text(ctx: &SessionContext, sql: &str) -> String {
    rows_in_order(&run(ctx, sql).await.0).join("\n")
}

pub async fn optimized(ctx: &SessionContext, sql: &str) -> LogicalPlan {
    ctx.sql(sql).await.unwrap().into_optimized_plan().unwrap()
}

pub async fn estimate(warper: &Warper, ctx: &SessionContext, sql: &str) -> Option<Estimate> {
    let plan = optimized(ctx, sql).await;
    warper.estimate(&ctx.state(), &plan).unwrap()
}

/// Runs an example on a file that holds `sql`.
pub fn example(program: &str, arguments: &[&str], folder: &Path, sql: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, sql).unwrap();
    let mut command = Command::new(program);
    command
        .args(arguments)
        .arg(folder)
        .arg("-f")
        .arg(file.path());
    command.output().unwrap()
}
