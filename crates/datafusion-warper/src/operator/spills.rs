use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::metrics::{Count, MetricValue};

use super::Plan;

/// The live spill counters of a plan. Keeping the plan itself would keep its hash tables in memory.
#[derive(Default)]
pub(crate) struct SpillCounts(Vec<Count>);

impl SpillCounts {
    /// Collects the counters of the nodes that have started.
    pub fn of(plan: &Plan, context: &TaskContext) -> Self {
        let mut counts = Vec::new();
        if matches!(context.memory_pool().memory_limit(), MemoryLimit::Infinite) {
            return Self(counts);
        }
        let visited = plan.apply(|node| {
            for metric in node.metrics().iter().flat_map(|metrics| metrics.iter()) {
                if let MetricValue::SpillCount(count) = metric.value() {
                    counts.push(count.clone());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        });
        debug_assert!(visited.is_ok());
        Self(counts)
    }

    pub fn total(&self) -> usize {
        self.0.iter().map(Count::value).sum()
    }
}
