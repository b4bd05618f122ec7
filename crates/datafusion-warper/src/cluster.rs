use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

/// What Warper needs to know of a query planner that splits finished plans into stages, and runs
/// each stage as tasks on several workers. The `warper-distributed` crate implements it for
/// datafusion-distributed.
///
/// All partitions of a task must run in one process. Where that planner splits a plan, it sees
/// DataFusion's joins in place of Warper's.
#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// The cluster as it is now. This is asked several times for each statement.
    fn size(&self, session: &dyn Session) -> ClusterSize;

    /// How many tasks run the inputs of `node`, if those inputs are in another stage than `node`.
    fn input_tasks(&self, node: &dyn ExecutionPlan) -> Option<usize>;

    /// `plan`, which has run to its end, with the metrics of all tasks on each node. It must not
    /// wait long for a task that sends none.
    async fn with_metrics(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>>;

    /// Whether `error` means that a worker has died or stopped answering. Another plan would not
    /// help then.
    fn has_lost_worker(&self, error: &DataFusionError) -> bool;
}

/// The figures from which the cost of a plan on a [`Cluster`] is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClusterSize {
    /// The most tasks that a stage gets.
    pub workers: usize,
    /// The bytes that one worker can receive in a second.
    pub bytes_per_second: f64,
    /// The limit of a worker's memory pool. With `None`, the session's own pool stands for it.
    pub worker_memory: Option<usize>,
}

struct OnCluster(Arc<dyn Cluster>);

pub(crate) fn set_cluster(config: &mut SessionConfig, cluster: Arc<dyn Cluster>) {
    config.set_extension(Arc::new(OnCluster(cluster)));
}

pub(crate) fn cluster_of(session: &dyn Session) -> Option<Arc<dyn Cluster>> {
    Some(Arc::clone(
        &session.config().get_extension::<OnCluster>()?.0,
    ))
}
