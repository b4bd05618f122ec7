use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs, displayable,
    replace_children_if_necessary,
};
use futures::{StreamExt, TryFutureExt};

use super::AsOf;
use super::condition::{Condition, Lookups};
use super::index::SpanIndex;
use super::probe::{Built, Prober, Shape};
use crate::batches::Broadcast;
use crate::dictionaries::has_narrow;
use crate::join::Output;
use crate::wrapper;

/// A [`NestedLoopJoinExec`] of any type that looks up the pairs that its filter may pass.
///
/// The left input is indexed in memory, and the right is streamed. It does not spill.
pub struct RangeJoinExec {
    join: Arc<NestedLoopJoinExec>,
    shape: Arc<Shape>,
    metrics: ExecutionPlanMetricsSet,
    built: Broadcast<Arc<Built>>,
}

impl RangeJoinExec {
    /// Whether this operator can stand in for `join`. Its filter must bound one input from above
    /// and from below by numbers, dates or times of the other, or have equalities, which may be
    /// under an `OR`.
    pub fn can_replace(join: &NestedLoopJoinExec) -> bool {
        Self::lookups(join, None).is_some()
    }

    /// How this operator would look up the pairs of `join`, or `None` if it cannot replace `join`.
    pub fn lookups(join: &NestedLoopJoinExec, as_of: Option<AsOf>) -> Option<Lookups> {
        Some(Self::condition_of(join, as_of)?.lookups())
    }

    /// A stand-in for `join`, on the same inputs. Nothing is pushed into it or through it.
    pub fn try_new(join: &NestedLoopJoinExec) -> Result<Self> {
        Self::try_new_as_of(join, None)
    }

    /// Like [`Self::try_new`], but the join may leave out the pairs that `as_of` does not ask for.
    pub fn try_new_as_of(join: &NestedLoopJoinExec, as_of: Option<AsOf>) -> Result<Self> {
        Self::wrap(
            Arc::new(NestedLoopJoinExecBuilder::from(join).build()?),
            as_of,
        )
    }

    /// Which matches of each right row the join must give. `None` means all of them.
    pub fn as_of(&self) -> Option<AsOf> {
        self.shape.condition.as_of
    }

    /// The join's inputs, type, filter and projection.
    pub fn join(&self) -> &NestedLoopJoinExec {
        &self.join
    }

    /// The peak memory for building `indexes` indexes on `rows` rows of `row_width` bytes.
    pub fn build_bytes(rows: f64, row_width: f64, indexes: usize) -> f64 {
        rows * (2.0 * row_width + (indexes * SpanIndex::BYTES_PER_ROW) as f64)
    }

    fn condition_of(join: &NestedLoopJoinExec, as_of: Option<AsOf>) -> Option<Condition> {
        let properties = join.properties();
        if properties.boundedness.is_unbounded()
            || properties.output_ordering().is_some()
            || has_narrow(&join.left().schema())
        {
            return None;
        }
        Condition::of(join.filter()?, as_of)
    }

    fn wrap(join: Arc<NestedLoopJoinExec>, as_of: Option<AsOf>) -> Result<Self> {
        let Some(condition) = Self::condition_of(&join, as_of) else {
            return plan_err!(
                "not a join on a range or on keys: {}",
                displayable(join.as_ref()).one_line()
            );
        };
        let output = Output::of(&join);
        Ok(Self {
            shape: Arc::new(Shape { condition, output }),
            join,
            metrics: ExecutionPlanMetricsSet::new(),
            built: Broadcast::new(),
        })
    }

    fn rewrap(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        wrapper::rewrap(plan, &|join| Ok(Arc::new(Self::wrap(join, self.as_of())?)))
    }
}

impl fmt::Debug for RangeJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.join).finish()
    }
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let as_of = self.as_of().map(
            |AsOf {
                 count,
                 column,
                 descending,
             }| {
                let order = if descending { "greatest" } else { "least" };
                let name = self.join.left().schema().field(column).name().clone();
                format!("as_of={count} {order} {name} for each right row")
            },
        );
        wrapper::display(self.join(), self.name(), as_of, format, f)
    }
}

impl ExecutionPlan for RangeJoinExec {
    wrapper::delegate_to_join!();

    fn name(&self) -> &str {
        "RangeJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let join = Arc::clone(&self.join);
        self.rewrap(replace_children_if_necessary(join, children)?)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let built = self.built.get_or_start(|| {
            let input = self.join.left().execute(0, Arc::clone(&context));
            let partitions = self.join.right().output_partitioning().partition_count();
            let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
            let shape = Arc::clone(&self.shape);
            async move {
                Ok(Arc::new(
                    Built::new(input?, &shape, partitions, reservation).await?,
                ))
            }
        });
        let (shape, batch_size) = (
            Arc::clone(&self.shape),
            context.session_config().batch_size(),
        );
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let probe = self.join.right().execute(partition, context)?.boxed();
        let output = built.map_ok(move |built| {
            Prober {
                shape,
                built,
                batch_size,
                metrics,
            }
            .join(probe)
        });
        let output = RecordBatchStreamAdapter::new(self.schema(), output.try_flatten_stream());
        Ok(Box::pin(output))
    }
}
