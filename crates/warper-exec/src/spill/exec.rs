use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, human_readable_size, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, StatisticsArgs, displayable,
};

use super::run::{Built, Run};
use crate::batches::Broadcast;
use crate::wrapper;

/// How a [`SpillingJoinExec`] uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpillOptions {
    /// The bytes that the join may hold, over all its partitions.
    pub budget: usize,
    /// What the build side is expected to need, as [`build_bytes`](super::build_bytes) gives it.
    /// It sizes the parts on disk.
    pub expected_bytes: Option<usize>,
    /// Go to disk without trying memory.
    pub start_on_disk: bool,
    /// Claim the hash join's orderings, and keep the probe side's order on disk too. That costs
    /// writing the output once more.
    pub keep_order: bool,
}

/// A [`HashJoinExec`] that finishes within a memory budget.
///
/// While the build side fits, this is that hash join, dynamic filter included. Otherwise both
/// inputs are split into files by the hash of their keys, and each pair of files is joined on its
/// smaller side. Each input is read once. The output is in no order.
///
/// If the disk manager is disabled, it fails for memory as the hash join does.
pub struct SpillingJoinExec {
    join: Arc<HashJoinExec>,
    options: SpillOptions,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    run: Arc<Run>,
    broadcast: Broadcast<Built>,
}

impl SpillingJoinExec {
    /// Whether this operator can stand in for `join`.
    ///
    /// It cannot for `NOT IN`, where one NULL affects every part, nor for a join with a limit,
    /// an unbounded input, or a volatile key or filter, which spilling would evaluate twice.
    pub fn can_replace(join: &HashJoinExec) -> bool {
        let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
        let filter = join.filter.iter().map(|filter| filter.expression());
        let has_columns = |input: &&Arc<dyn ExecutionPlan>| !input.schema().fields().is_empty();
        !join.null_aware
            && join.fetch().is_none()
            && !join.properties().boundedness.is_unbounded()
            && !keys.chain(filter).any(is_volatile)
            && join.children().iter().all(has_columns)
    }

    /// A stand-in for `join`, on the same inputs. Install it before orderings are enforced.
    pub fn try_new(join: &HashJoinExec, options: SpillOptions) -> Result<Self> {
        if !Self::can_replace(join) {
            return plan_err!(
                "this hash join cannot spill: {}",
                displayable(join).one_line()
            );
        }
        Self::wrap(Arc::new(join.builder().build()?), options)
    }

    /// The join's inputs, keys, filter, type, mode and projection.
    pub fn join(&self) -> &HashJoinExec {
        &self.join
    }

    /// How the join uses memory.
    pub fn options(&self) -> SpillOptions {
        self.options
    }

    fn wrap(join: Arc<HashJoinExec>, options: SpillOptions) -> Result<Self> {
        let mut equivalences = join.properties().eq_properties.clone();
        equivalences.clear_orderings();
        let properties = PlanProperties::clone(join.properties()).with_eq_properties(equivalences);
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Self {
            run: Arc::new(Run::new(Arc::clone(&join), options, metrics.clone())?),
            broadcast: Broadcast::new(),
            properties: Arc::new(properties),
            join,
            options,
            metrics,
        })
    }

    fn rewrap(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        wrapper::rewrap(plan, &|join| Ok(Arc::new(Self::wrap(join, self.options)?)))
    }
}

impl fmt::Debug for SpillingJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        wrapper::debug(self.join(), self.name(), &self.options, f)
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = format!("budget={}", human_readable_size(self.options.budget));
        let flags = [
            ("start_on_disk", self.options.start_on_disk),
            ("keep_order", self.options.keep_order),
        ];
        let flags = flags.into_iter().filter(|(_, is_set)| *is_set);
        let flags = flags.map(|(name, _)| format!("{name}=true"));
        wrapper::display(
            self.join(),
            self.name(),
            [budget].into_iter().chain(flags),
            format,
            f,
        )
    }
}

impl ExecutionPlan for SpillingJoinExec {
    wrapper::delegate_to_join!();

    fn name(&self) -> &str {
        "SpillingJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.join.dynamic_expressions_produced()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let join = self.join.builder().recompute_properties();
        self.rewrap(join.with_new_children(children)?.build_exec()?)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if !context.runtime_env().disk_manager.tmp_files_enabled() {
            return self.join.execute(partition, context);
        }
        let batches = self.run.execute(partition, &self.broadcast, context)?;
        let stream = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(Box::pin(stream))
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        parent_filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        self.join
            .gather_filters_for_pushdown(phase, parent_filters, config)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        children: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut result = self
            .join
            .handle_child_pushdown_result(phase, children, config)?;
        result.updated_node = result
            .updated_node
            .map(|join| self.rewrap(join))
            .transpose()?;
        Ok(result)
    }
}
