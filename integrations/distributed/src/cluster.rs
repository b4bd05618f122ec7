use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DistributedConfig, DistributedExec, DistributedMetricsFormat, NetworkBoundaryExt,
    get_distributed_worker_resolver, rewrite_distributed_plan_with_metrics,
};
use datafusion_warper::{Cluster, ClusterSize};

use crate::liveness::is_lost_worker;
use crate::options::ClusterOptions;

type Plan = Arc<dyn ExecutionPlan>;

/// How long to wait for the workers' metrics. The wait needs a limit, because a task that never ran
/// sends none.
const METRICS_WAIT: Duration = Duration::from_secs(2);

/// The [`DistributedExec`] below Warper's nodes in `plan`, if it was split. Once `plan` has run,
/// this is the one that ran, which datafusion-distributed's metrics and displays need.
pub fn distributed_part(mut plan: &Plan) -> Option<&Plan> {
    while !plan.is::<DistributedExec>() {
        plan = plan.children().into_iter().next()?;
    }
    Some(plan)
}

#[derive(Debug)]
pub(crate) struct Distributed;

#[async_trait]
impl Cluster for Distributed {
    fn size(&self, session: &dyn Session) -> ClusterSize {
        let options = ClusterOptions::of(session.config_options());
        let config = DistributedConfig::from_session_config(session.config());
        let workers = match config.map_or(0, |config| config.max_tasks_per_stage) {
            0 => get_distributed_worker_resolver(session.config())
                .and_then(|resolver| resolver.get_urls())
                .map_or(1, |urls| urls.len()),
            most => most,
        };
        ClusterSize {
            workers,
            bytes_per_second: options.network_bytes_per_second as f64,
            worker_memory: Some(options.worker_memory_bytes).filter(|&bytes| bytes > 0),
        }
    }

    fn input_tasks(&self, node: &dyn ExecutionPlan) -> Option<usize> {
        Some(node.as_network_boundary()?.input_stage().task_count())
    }

    async fn with_metrics(&self, plan: Plan) -> Result<Plan> {
        let Some(split) = distributed_part(&plan).cloned() else {
            return Ok(plan);
        };
        let measured =
            rewrite_distributed_plan_with_metrics(split, DistributedMetricsFormat::Aggregated);
        let measured = tokio::time::timeout(METRICS_WAIT, measured).await;
        measured.unwrap_or_else(|_| exec_err!("a task sent no metrics"))
    }

    fn has_lost_worker(&self, error: &DataFusionError) -> bool {
        is_lost_worker(error)
    }
}
