use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{ProjectionExec, make_with_child};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use super::{Batches, Plan};

/// The behaviour of a node that outputs exactly the rows of its one input. `WrapperExec` turns it
/// into an `ExecutionPlan`.
pub(crate) trait Wrapper: Clone + fmt::Debug + Send + Sync + 'static {
    const NAME: &'static str;

    /// Whether an ordering that is required of this node may be pushed down to its input.
    const MAINTAINS_ORDER: bool = true;

    /// What `EXPLAIN` shows after the name.
    fn details(&self) -> Vec<String> {
        Vec::new()
    }

    fn properties(&self, input: &Plan) -> Result<Arc<PlanProperties>> {
        Ok(Arc::clone(input.properties()))
    }

    /// The node that `children` reports as the input.
    fn shown<'a>(&'a self, input: &'a Plan) -> &'a Plan {
        input
    }

    /// The same node, ready to run again. Its input has been reset already.
    fn reset(node: &WrapperExec<Self>) -> Result<Plan> {
        node.wrapper.clone().around(Arc::clone(&node.input))
    }

    fn passes_filters(&self, _phase: FilterPushdownPhase) -> bool {
        true
    }

    fn passes_projections(&self) -> bool {
        false
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        Ok(node.input.execute(partition, context)?.boxed())
    }

    fn around(self, input: Plan) -> Result<Plan> {
        Ok(Arc::new(WrapperExec {
            properties: self.properties(&input)?,
            input,
            wrapper: self,
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }

    fn of(node: &dyn ExecutionPlan) -> Option<&WrapperExec<Self>> {
        node.downcast_ref()
    }
}

#[derive(Debug)]
pub(crate) struct WrapperExec<W> {
    pub input: Plan,
    pub wrapper: W,
    pub metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

impl<W: Wrapper> DisplayAs for WrapperExec<W> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match (format, self.wrapper.details()) {
            (DisplayFormatType::TreeRender, details) => f.write_str(&details.join("\n")),
            (_, details) if details.is_empty() => f.write_str(W::NAME),
            (_, details) => write!(f, "{}: {}", W::NAME, details.join(", ")),
        }
    }
}

impl<W: Wrapper> ExecutionPlan for WrapperExec<W> {
    fn name(&self) -> &str {
        W::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![self.wrapper.shown(&self.input)]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![W::MAINTAINS_ORDER]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop();
        let input = input.ok_or_else(|| internal_datafusion_err!("{} needs an input", W::NAME))?;
        self.wrapper.clone().around(input)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        W::reset(&self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = W::execute(self, partition, context)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let swapped = || {
            self.wrapper
                .clone()
                .around(make_with_child(projection, &self.input)?)
        };
        self.wrapper.passes_projections().then(swapped).transpose()
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        match self.wrapper.passes_filters(phase) {
            true => FilterDescription::from_children(filters, &self.children()),
            false => Ok(FilterDescription::all_unsupported(
                &filters,
                &self.children(),
            )),
        }
    }
}
