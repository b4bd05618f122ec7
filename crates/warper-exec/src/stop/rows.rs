//! A node that counts the rows of another node, and otherwise looks exactly like that node.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExprRef};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
    replace_children_if_necessary,
};
use futures::{StreamExt, stream};

use super::{Plan, Watcher};

/// Makes `node` report its output rows to `watcher`. Use it only on a finished plan, since
/// optimizer rules cannot change the wrapped node.
pub fn watch_rows(node: Plan, watcher: Arc<dyn Watcher>) -> Plan {
    Arc::new(WatchedExec { node, watcher })
}

#[derive(Debug)]
pub(super) struct WatchedExec {
    pub node: Plan,
    watcher: Arc<dyn Watcher>,
}

impl WatchedExec {
    pub fn around(&self, node: Plan) -> Plan {
        watch_rows(node, Arc::clone(&self.watcher))
    }
}

impl DisplayAs for WatchedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for WatchedExec {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut batches = self.node.execute(partition, context)?;
        let watcher = Arc::clone(&self.watcher);
        let watched = stream::poll_fn(move |cx| {
            ready!(watcher.poll_open(cx));
            Poll::Ready(ready!(batches.poll_next_unpin(cx)).map(|batch| {
                let batch = batch?;
                watcher.count(batch.num_rows()).map(|()| batch)
            }))
        });
        // A join that multiplies rows can output any number of batches without polling its inputs,
        // so it must be made to yield.
        let watched = RecordBatchStreamAdapter::new(self.schema(), watched);
        Ok(Box::pin(cooperative(watched)))
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let node = Arc::clone(&self.node);
        Ok(self.around(replace_children_if_necessary(node, children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(Arc::clone(&self.node).reset_state()?))
    }

    /// A recursive query hands its work table down this way.
    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.node.with_new_state(state)?))
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }

    fn name(&self) -> &str {
        self.node.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.node.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.node.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.node.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.node.maintains_input_order()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.node.dynamic_expressions_produced()
    }

    fn fetch(&self) -> Option<usize> {
        self.node.fetch()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.node.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.node.statistics_from_inputs(inputs, args)
    }
}
