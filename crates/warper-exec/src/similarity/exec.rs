use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::{NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties, StatisticsArgs, displayable,
    replace_children_if_necessary,
};
use futures::{FutureExt, StreamExt, TryFutureExt};
use warper_core::Metric;

use super::Nearest;
use super::condition::Condition;
use super::options::SimilarityOptions;
use super::passes::{Built, Passes};
use super::shared::SharedInput;
use crate::batches::Broadcast;
use crate::wrapper;

/// A [`NestedLoopJoinExec`] of any type on a distance, run by SIMD kernels.
///
/// It gives the nested loop's rows: the join's own filter decides every pair that is near the
/// threshold, or has a value that the kernels do not take. The left input is indexed, and the
/// right is streamed. If the left does not fit in memory, the join takes several passes over it,
/// or runs as the nested loop if it cannot spill. Equalities of columns in the filter serve as keys.
pub struct SimilarityJoinExec {
    join: Arc<NestedLoopJoinExec>,
    condition: Arc<Condition>,
    options: SimilarityOptions,
    metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
    built: Broadcast<Built>,
    /// `None` if each partition reads only its own part of the right input.
    right: Option<SharedInput>,
}

impl SimilarityJoinExec {
    /// The metric and threshold of `join`, if this operator can replace it. The threshold is
    /// infinite if the filter has none.
    pub fn distance_of(
        join: &NestedLoopJoinExec,
        nearest: Option<Nearest>,
    ) -> Option<(Metric, f64)> {
        Condition::of(join, nearest).map(|condition| (condition.metric, condition.threshold))
    }

    /// How many of the equalities in the filter of `join` would serve as keys.
    pub fn keys_of(join: &NestedLoopJoinExec, nearest: Option<Nearest>) -> usize {
        Condition::of(join, nearest).map_or(0, |condition| condition.keys.len())
    }

    /// A stand-in for `join`, on the same inputs.
    pub fn try_new(join: &NestedLoopJoinExec, options: SimilarityOptions) -> Result<Self> {
        Self::try_new_nearest(join, None, options)
    }

    /// Like [`Self::try_new`], but the join may leave out the pairs that `nearest` does not ask
    /// for.
    pub fn try_new_nearest(
        join: &NestedLoopJoinExec,
        nearest: Option<Nearest>,
        options: SimilarityOptions,
    ) -> Result<Self> {
        let join = NestedLoopJoinExecBuilder::from(join).build()?;
        Self::wrap(Arc::new(join), nearest, options)
    }

    /// The join's inputs, filter and projection.
    pub fn join(&self) -> &NestedLoopJoinExec {
        &self.join
    }

    /// How the join runs.
    pub fn options(&self) -> SimilarityOptions {
        self.options
    }

    /// Which pairs the join must give. `None` means all of them.
    pub fn nearest(&self) -> Option<Nearest> {
        self.condition.nearest
    }

    /// Keeps each partition to its own part of the right input, so that it can run without the
    /// others. By default, a partition that has finished its part helps to read the other parts.
    #[must_use]
    pub fn with_partitions_apart(mut self, apart: bool) -> Self {
        self.right = (!apart).then(SharedInput::default);
        self
    }

    fn wrap(
        join: Arc<NestedLoopJoinExec>,
        nearest: Option<Nearest>,
        options: SimilarityOptions,
    ) -> Result<Self> {
        let Some(condition) = Condition::of(&join, nearest) else {
            return plan_err!(
                "not a join on a distance: {}",
                displayable(join.as_ref()).one_line()
            );
        };
        // Any partition may get any of the right input's rows, and pairs come in no order.
        let mut equivalences = join.properties().eq_properties.clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        let partitions = join.right().output_partitioning().partition_count();
        let properties = PlanProperties::clone(join.properties())
            .with_eq_properties(equivalences)
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Ok(Self {
            properties: Arc::new(properties),
            right: Some(SharedInput::default()),
            join,
            condition: Arc::new(condition),
            options,
            metrics: ExecutionPlanMetricsSet::new(),
            built: Broadcast::new(),
        })
    }

    fn rewrap(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let (nearest, options) = (self.condition.nearest, self.options);
        wrapper::rewrap(plan, &|join| {
            let join = Self::wrap(join, nearest, options)?;
            Ok(Arc::new(join.with_partitions_apart(self.right.is_none())))
        })
    }
}

impl fmt::Debug for SimilarityJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        wrapper::debug(self.join(), self.name(), &self.options, f)
    }
}

impl DisplayAs for SimilarityJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Condition {
            metric,
            threshold,
            nearest,
            ..
        } = *self.condition;
        let settings = [
            Some(format!("strategy={:?}", self.options.strategy)),
            Some(format!("metric={metric:?}")),
            threshold
                .is_finite()
                .then(|| format!("threshold={threshold}")),
            nearest
                .map(|Nearest { count, side, .. }| format!("nearest={count} for each {side} row")),
        ];
        let settings = settings.into_iter().flatten();
        wrapper::display(self.join(), self.name(), settings, format, f)
    }
}

impl ExecutionPlan for SimilarityJoinExec {
    wrapper::delegate_to_join!();

    fn name(&self) -> &str {
        "SimilarityJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rewrap(replace_children_if_necessary(
            Arc::clone(&self.join) as _,
            children,
        )?)
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        // The projection could remove the distance's columns, if the filter does not read them.
        if self.condition.nearest.is_some() {
            return Ok(None);
        }
        let swapped = self.join.try_swapping_with_projection(projection)?;
        swapped.map(|plan| self.rewrap(plan)).transpose()
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        parent_filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        // Fewer rows on one side would change which are the nearest.
        if self.condition.nearest.is_some() {
            return Ok(FilterDescription::all_unsupported(
                &parent_filters,
                &self.children(),
            ));
        }
        self.join
            .gather_filters_for_pushdown(phase, parent_filters, config)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let right = match &self.right {
            Some(shared) => shared.execute(self.join.right(), partition, &context)?,
            None => (self.join.right().execute(partition, Arc::clone(&context))?).boxed(),
        };
        let partitions = self.join.right().output_partitioning().partition_count();
        let passes = Passes {
            condition: Arc::clone(&self.condition),
            options: self.options,
            metrics: self.metrics.clone(),
            baseline: BaselineMetrics::new(&self.metrics, partition),
            partition,
            partitions,
            context,
        };
        let built = self
            .built
            .get_or_start(|| passes.clone().build(Arc::clone(&self.join)));
        let batches = built.map(move |built| passes.probe(built?, right));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.try_flatten_stream(),
        )))
    }
}
