//! Sessions that split plans over workers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, TableReference, exec_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_distributed::{
    DistributedExt, DistributedMetricsFormat, SessionStateBuilderExt, WorkerResolver,
    rewrite_distributed_plan_with_metrics,
};
use datafusion_warper::Warper;
use url::Url;
use warper_distributed::{CoordinatorExt, distributed_part};

use crate::script::entries;

struct FixedWorkers(Vec<Url>);

impl WorkerResolver for FixedWorkers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// A session with the tables and settings of `local`. It spreads even the smallest file over all
/// `workers`, so that small data shows what large data would do.
pub fn coordinator(
    local: &SessionContext,
    workers: Vec<Url>,
    warper: Option<&Warper>,
) -> Result<SessionContext> {
    let builder = SessionStateBuilder::new_from_existing(local.state())
        .with_distributed_worker_resolver(FixedWorkers(workers))
        .with_distributed_planner()
        .with_distributed_file_scan_config_bytes_per_partition(1)?;
    let builder = match warper {
        Some(warper) => builder.with_distributed_warper(warper.clone()),
        None => builder,
    };
    Ok(SessionContext::new_with_state(builder.build()))
}

/// Makes each Parquet file of `folder` a table. Workers must see it at the same path.
pub async fn register_parquet_files(ctx: &SessionContext, folder: &Path) -> Result<()> {
    let mut files = entries(folder)?;
    files.retain(|(_, path)| path.extension().is_some_and(|end| end == "parquet"));
    if files.is_empty() {
        return exec_err!("{} has no .parquet file", folder.display());
    }
    for (name, path) in files {
        let (name, options) = (TableReference::bare(name), ParquetReadOptions::default());
        ctx.register_parquet(name, path.to_string_lossy(), options)
            .await?;
    }
    Ok(())
}

/// The sum of a metric over all tasks of a `plan` that has run, in the nodes that are `wanted`.
/// `None` if some task sent no metrics.
pub async fn measured(
    plan: &Arc<dyn ExecutionPlan>,
    metric: &str,
    wanted: impl Fn(&dyn ExecutionPlan) -> bool,
) -> Option<usize> {
    let split = Arc::clone(distributed_part(plan).unwrap_or(plan));
    let plan = rewrite_distributed_plan_with_metrics(split, DistributedMetricsFormat::Aggregated);
    let plan = tokio::time::timeout(Duration::from_secs(2), plan)
        .await
        .ok()?
        .ok()?;
    let mut sum = 0;
    let visited = plan.apply(|node| {
        let metrics = match node.metrics() {
            Some(metrics) if wanted(node.as_ref()) => metrics,
            _ => Default::default(),
        };
        let values = metrics.iter().map(|each| each.value());
        sum += values
            .filter(|value| value.name() == metric)
            .map(|value| value.as_usize())
            .sum::<usize>();
        Ok(TreeNodeRecursion::Continue)
    });
    visited.ok().map(|_| sum)
}

/// The compressed bytes of rows that a `plan` has sent from one process to another.
pub async fn network_bytes(plan: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    measured(plan, "bytes_transferred", |_| true).await
}
