//! Each partition of a sort sets memory aside for its merge before it reads a row, by default
//! 10 MiB. If that alone fills the pool, even a sort of three rows fails.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::StreamExt;

use crate::operator::{Batches, Plan, Wrapper, WrapperExec};

/// In that case, the sorts together reserve only this fraction of the pool. Arbitrary.
const POOL_SHARE: f64 = 0.25;

/// Sets `sort_spill_reservation_bytes` for all the sorts below this node.
#[derive(Clone, Debug)]
pub(crate) struct MergeReserve(pub usize);

impl Wrapper for MergeReserve {
    const NAME: &'static str = "MergeReserveExec";

    fn details(&self) -> Vec<String> {
        vec![format!("bytes={}", self.0)]
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let config =
            (context.session_config().clone()).with_sort_spill_reservation_bytes(node.wrapper.0);
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            config,
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            context.runtime_env(),
        );
        Ok(node.input.execute(partition, Arc::new(context))?.boxed())
    }
}

/// Puts `query` under a `MergeReserve` if, at `reserve` bytes for each partition, some sort would
/// fill a pool of `limit` bytes.
pub(in crate::physical) fn guard_reserve(
    query: Plan,
    reserve: usize,
    limit: usize,
) -> Result<Plan> {
    let mut sorts = Vec::new();
    query.apply(|node| {
        if node.is::<SortExec>() && node.fetch().is_none() {
            sorts.push(node.output_partitioning().partition_count());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if sorts
        .iter()
        .all(|partitions| partitions.saturating_mul(reserve) < limit)
    {
        return Ok(query);
    }
    let each = POOL_SHARE * limit as f64 / sorts.iter().sum::<usize>() as f64;
    MergeReserve(each as usize).around(query)
}
