use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, human_readable_size, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, StatisticsArgs, displayable,
};

use super::layout::Layout;
use super::not_in;
use super::options::SpillOptions;
use super::run::{Built, Run};
use crate::batches::Broadcast;
use crate::wrapper;

/// A [`HashJoinExec`] that finishes within a memory budget.
///
/// While the build side fits, this is that hash join, dynamic filter included. Otherwise both
/// inputs are split into files by the hash of their keys, and each pair of files is joined on its
/// smaller side. Each input is read once. The output is partitioned as the hash join's, and is in
/// no order without [`SpillOptions::keep_order`].
///
/// With nowhere to spill, it takes what the pool gives and then fails, as the hash join does.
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
    /// It cannot for a `NOT IN` that is correlated, compares several columns or gives a mark. Nor
    /// can it if an input is unbounded, if a key or filter is volatile (spilling would evaluate it
    /// twice), or if a key or filter computes on a dictionary with 8- or 16-bit keys (those are
    /// stored decoded).
    pub fn can_replace(join: &HashJoinExec) -> bool {
        let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
        let filter = join.filter.iter().map(|filter| filter.expression());
        let has_columns = |input: &&Arc<dyn ExecutionPlan>| !input.schema().fields().is_empty();
        (!join.null_aware || not_in::is_plain(join))
            && !join.properties().boundedness.is_unbounded()
            && !keys.chain(filter).any(is_volatile)
            && join.children().iter().all(has_columns)
            && Layout::suits(join)
    }

    /// A stand-in for `join`, on the same inputs. Install it after all of DataFusion's rules,
    /// since nothing is pushed into it or through it.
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
        if !options.keep_order {
            equivalences.clear_orderings();
        }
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

    fn maintains_input_order(&self) -> Vec<bool> {
        let inputs = self.join.maintains_input_order().into_iter();
        inputs.map(|kept| kept && self.options.keep_order).collect()
    }

    fn fetch(&self) -> Option<usize> {
        self.join.fetch()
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
        let batches = self.run.execute(partition, &self.broadcast, context)?;
        let stream = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(Box::pin(stream))
    }
}
