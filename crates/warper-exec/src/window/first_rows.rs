use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use futures::stream::{self, TryStreamExt};

use super::leaders::Leaders;
use crate::batches::replay;
use crate::dictionaries::has_narrow;
use crate::join::hashes_as_it_compares;
use crate::ranks::Ranks;
use crate::wanted::{Ranking, Wanted};

/// All partitions together hold at most the pool's size divided by this. The sort above needs the
/// rest.
const POOL_PARTS: usize = 4;

/// Drops rows that cannot be among the first of their group, so that the sort for a rank above it
/// has fewer rows.
///
/// It may let extra rows through, and so never replaces the rank. If memory runs out, it outputs
/// the rows that it holds and starts again.
#[derive(Debug)]
pub struct FirstRowsExec {
    input: Arc<dyn ExecutionPlan>,
    ranking: Ranking,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FirstRowsExec {
    /// A node that drops the rows of `input` that are not `wanted`. `None` if all rows are wanted,
    /// or if this operator does not support the input or its keys.
    pub fn new(input: &Arc<dyn ExecutionPlan>, wanted: &Wanted) -> Option<Self> {
        let (ranking, schema) = (wanted.ranking()?, input.schema());
        let has_type = |expr: &PhysicalExprRef, suits: fn(&_) -> bool| {
            !is_volatile(expr) && expr.data_type(&schema).is_ok_and(|own| suits(&own))
        };
        let suits = has_type(&ranking.order.expr, Ranks::supports)
            && (ranking.groups.iter()).all(|key| has_type(key, hashes_as_it_compares))
            && !input.boundedness().is_unbounded()
            && !has_narrow(&schema);
        suits.then(|| Self::above(Arc::clone(input), ranking.clone()))
    }

    fn above(input: Arc<dyn ExecutionPlan>, ranking: Ranking) -> Self {
        // This node keeps the order of its rows, so the input's orderings and equivalences hold.
        let properties = PlanProperties::clone(input.properties());
        Self {
            properties: Arc::new(properties.with_emission_type(EmissionType::Final)),
            metrics: ExecutionPlanMetricsSet::new(),
            input,
            ranking,
        }
    }

    /// The keys of its groups.
    pub fn groups(&self) -> &[PhysicalExprRef] {
        &self.ranking.groups
    }
}

impl DisplayAs for FirstRowsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ranking {
            count,
            order,
            groups,
        } = &self.ranking;
        let groups = Vec::from_iter(groups.iter().map(ToString::to_string)).join(", ");
        write!(
            f,
            "{}: rows={count}, groups=[{groups}], order=[{order}]",
            self.name()
        )
    }
}

impl ExecutionPlan for FirstRowsExec {
    fn name(&self) -> &str {
        "FirstRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let order = [&self.ranking.order.expr];
        self.ranking.groups.iter().chain(order).apply_until_stop(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::above(
            children.swap_remove(0),
            self.ranking.clone(),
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

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let pool = context.memory_pool();
        let budget = match pool.memory_limit() {
            MemoryLimit::Finite(bytes) => {
                bytes / POOL_PARTS / self.properties.partitioning.partition_count()
            }
            _ => usize::MAX,
        };
        let memory = MemoryConsumer::new(format!("FirstRows[{partition}]")).register(pool);
        let (ranking, schema) = (self.ranking.clone(), self.schema());
        let batch_size = context.session_config().batch_size();
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let time = metrics.elapsed_compute().clone();
        let input = self.input.execute(partition, context)?;
        let rounds = stream::try_unfold(Some(input), move |input| {
            let leaders = Leaders::new(ranking.clone(), &schema, batch_size);
            let (memory, time) = (memory.new_empty(), time.clone());
            async move {
                let (Some(mut input), mut leaders) = (input, leaders?) else {
                    return Ok(None);
                };
                let rest = loop {
                    let Some(batch) = input.try_next().await? else {
                        break None;
                    };
                    let _timer = time.timer();
                    leaders.offer(&batch)?;
                    if leaders.bytes() > budget || memory.try_resize(leaders.bytes()).is_err() {
                        break Some(input);
                    }
                };
                let _timer = time.timer();
                Result::<_>::Ok(Some((replay(leaders.finish()?), rest)))
            }
        });
        let rows = rounds.try_flatten();
        let rows = rows.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
