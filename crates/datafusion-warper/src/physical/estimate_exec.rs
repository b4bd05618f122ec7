use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use super::Landmark;
use crate::analyse::Note;
use crate::learn::RowCounter;

/// Passes its input through, and says how many rows it expects.
#[derive(Clone, Debug)]
pub(crate) struct EstimateExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub note: Note,
    pub role: Role,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    /// An input of a landmark, while joins are chosen.
    Input {
        landmark: Arc<Landmark>,
        /// Whether DataFusion's own rules are to see the estimate.
        served: bool,
    },
    /// A node of the final plan.
    Final {
        reasons: Vec<String>,
        counter: Option<RowCounter>,
    },
}

impl EstimateExec {
    pub fn wrap(input: Arc<dyn ExecutionPlan>, note: Note, role: Role) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            input,
            note,
            role,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The nodes on the inputs of a landmark, and the landmark.
    pub fn inputs_of(node: &dyn ExecutionPlan) -> Option<(Vec<&Self>, &Landmark)> {
        let inputs = node
            .children()
            .into_iter()
            .map(|c| c.downcast_ref::<Self>());
        let inputs: Vec<&Self> = inputs.collect::<Option<_>>()?;
        match &inputs.first()?.role {
            Role::Input { landmark, .. } => Some((inputs, landmark)),
            Role::Final { .. } => None,
        }
    }
}

impl DisplayAs for EstimateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = match format {
            DisplayFormatType::TreeRender => "\n",
            _ => {
                f.write_str("EstimateExec: ")?;
                ", "
            }
        };
        match self.note.estimate {
            Some(estimate) => {
                let (rows, low, high) = (estimate.rows, estimate.low, estimate.high);
                write!(f, "estimate={rows:.0}{separator}range={low:.0}..{high:.0}")?;
                write!(f, "{separator}source={}", estimate.source)?;
            }
            None => f.write_str("estimate=none")?,
        }
        match &self.role {
            Role::Final { reasons, .. } => reasons
                .iter()
                .try_for_each(|why| write!(f, "{separator}{why}")),
            Role::Input { .. } => Ok(()),
        }
    }
}

impl ExecutionPlan for EstimateExec {
    fn name(&self) -> &str {
        "EstimateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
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

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children
            .pop()
            .ok_or_else(|| internal_datafusion_err!("EstimateExec needs an input"))?;
        Ok(Self::wrap(input, self.note.clone(), self.role.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut input = self.input.execute(partition, context)?;
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let partitions = self.properties().partitioning.partition_count();
        let mut tally = match &self.role {
            Role::Final { counter, .. } => counter.as_ref().map(|c| c.start(partition, partitions)),
            Role::Input { .. } => None,
        };
        let counted = futures::stream::poll_fn(move |cx| {
            let next = std::task::ready!(input.poll_next_unpin(cx));
            match &next {
                Some(Ok(batch)) => rows.add(batch.num_rows()),
                Some(Err(_)) => tally = None,
                None => tally
                    .take()
                    .into_iter()
                    .for_each(|tally| tally.end(rows.value())),
            }
            next.into()
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            counted,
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
}
