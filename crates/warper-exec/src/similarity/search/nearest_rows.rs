use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;
use warper_vector::{NearestRows, Nulls};

use super::{FromPoint, Plan};
use crate::Wanted;
use crate::similarity::{DistancePredicate, Operand, failed};

/// Passes on the rows that may be among the nearest to a point, for a top-k sort to choose from.
#[derive(Debug)]
pub struct NearestRowsExec {
    input: Plan,
    asked: Asked,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Clone, Debug)]
pub(super) struct Asked {
    order: PhysicalSortExpr,
    search: FromPoint,
    count: usize,
    nulls: Nulls,
}

impl Asked {
    fn new(order: &PhysicalSortExpr, count: usize, input: &Plan) -> Option<Self> {
        let (distance, nulls) = DistancePredicate::of_order(order, &input.schema())
            .filter(|(own, _)| own.blur == 0.0)?;
        Some(Self {
            order: order.clone(),
            search: FromPoint::of(&distance)?,
            count,
            nulls,
        })
    }
}

impl NearestRowsExec {
    /// Describes the search, if `wanted` uses only the rows of `node` that are nearest to a point.
    pub(super) fn asked(wanted: &Wanted, node: &Plan) -> Option<Asked> {
        let ranking = wanted
            .ranking()
            .filter(|ranking| ranking.groups.is_empty())?;
        Asked::new(&ranking.order, ranking.count, node)
    }

    /// Picks the first `count` rows of `input` in `order`, which must be by distance from a point.
    pub fn try_new(input: Plan, order: &PhysicalSortExpr, count: usize) -> Result<Self> {
        match Asked::new(order, count, &input) {
            Some(asked) => Ok(Self::new(input, asked)),
            None => plan_err!("not an order by the distance from a point: {order}"),
        }
    }

    /// The order that rows are picked in.
    pub fn order(&self) -> &PhysicalSortExpr {
        &self.asked.order
    }

    /// How many rows are wanted.
    pub fn count(&self) -> usize {
        self.asked.count
    }

    pub(super) fn new(input: Plan, asked: Asked) -> Self {
        Self {
            input,
            asked,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl DisplayAs for NearestRowsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Asked { search, count, .. } = &self.asked;
        match format {
            DisplayFormatType::TreeRender => {
                write!(f, "metric={:?}\nnearest={count}", search.metric)
            }
            _ => write!(
                f,
                "{}: metric={:?}, nearest={count}",
                self.name(),
                search.metric
            ),
        }
    }
}

impl ExecutionPlan for NearestRowsExec {
    fn name(&self) -> &str {
        "NearestRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::LowerEqual
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        match &self.asked.search.point {
            Operand::Subquery(subquery, _) => f(subquery),
            _ => Ok(TreeNodeRecursion::Continue),
        }
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop();
        let input =
            input.ok_or_else(|| internal_datafusion_err!("{} needs an input", self.name()))?;
        Ok(Arc::new(Self::new(input, self.asked.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Asked {
            search,
            count,
            nulls,
            ..
        } = self.asked.clone();
        let mut nearest = NearestRows::new(search.metric, count, nulls);
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let pick = move |batch: Result<RecordBatch>| {
            let (batch, _timer) = (batch?, baseline.elapsed_compute().timer());
            let picked = nearest.pick(&search.point(&batch)?, batch.column(search.column));
            let picked = filter_record_batch(&batch, &picked.map_err(failed)?.into())?;
            Ok(picked.record_output(&baseline))
        };
        let batches = self.input.execute(partition, context)?.map(pick);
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
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }
}
