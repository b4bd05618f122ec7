use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs, displayable,
    replace_children_if_necessary,
};
use futures::{StreamExt, TryFutureExt};

use super::condition::Condition;
use super::index::SpanIndex;
use super::probe::{Built, Prober, Shape};
use crate::batches::Broadcast;
use crate::dictionaries::has_narrow;
use crate::wrapper;

/// A [`NestedLoopJoinExec`] of any type that looks up the pairs that two inequalities allow.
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
    /// and from below by numbers, dates or times of the other.
    pub fn can_replace(join: &NestedLoopJoinExec) -> bool {
        Self::condition_of(join).is_some()
    }

    /// A stand-in for `join`, on the same inputs. Install it after all of DataFusion's rules,
    /// since nothing is pushed into it or through it.
    pub fn try_new(join: &NestedLoopJoinExec) -> Result<Self> {
        Self::wrap(Arc::new(NestedLoopJoinExecBuilder::from(join).build()?))
    }

    /// The join's inputs, type, filter and projection.
    pub fn join(&self) -> &NestedLoopJoinExec {
        &self.join
    }

    /// The most memory that it takes to build on `rows` rows of `row_width` bytes.
    pub fn build_bytes(rows: f64, row_width: f64) -> f64 {
        rows * (2.0 * row_width + SpanIndex::BYTES_PER_ROW as f64)
    }

    fn condition_of(join: &NestedLoopJoinExec) -> Option<Condition> {
        let properties = join.properties();
        let suits = !properties.boundedness.is_unbounded()
            && properties.output_ordering().is_none()
            && !has_narrow(&join.left().schema());
        Condition::of(join.filter().filter(|_| suits)?)
    }

    fn wrap(join: Arc<NestedLoopJoinExec>) -> Result<Self> {
        let Some(condition) = Self::condition_of(&join) else {
            return plan_err!(
                "not a join on a range: {}",
                displayable(join.as_ref()).one_line()
            );
        };
        let join_type = *join.join_type();
        let mut outputs =
            build_join_schema(&join.left().schema(), &join.right().schema(), &join_type).1;
        if let Some(projection) = join.projection() {
            outputs = projection.iter().map(|&at| outputs[at].clone()).collect();
        }
        Ok(Self {
            shape: Arc::new(Shape {
                condition,
                join_type,
                schema: join.schema(),
                outputs,
            }),
            join,
            metrics: ExecutionPlanMetricsSet::new(),
            built: Broadcast::new(),
        })
    }

    fn rewrap(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        wrapper::rewrap(plan, &|join| Ok(Arc::new(Self::wrap(join)?)))
    }
}

impl fmt::Debug for RangeJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.join).finish()
    }
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        wrapper::display(self.join(), self.name(), [], format, f)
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
