use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPhase;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::FutureExt;
use futures::stream::{self, StreamExt};
use parking_lot::Mutex;

use super::execution::{Execution, Outcome, Planned};
use crate::operator::{Batches, Plan, Rounds, Wrapper, WrapperExec};

/// Runs a copy of its input, which it can drop for another plan until a row has been sent.
#[derive(Debug)]
pub(crate) struct Retrying {
    planned: Arc<Planned>,
    outcome: Arc<Outcome>,
    rounds: Rounds,
    /// The original plan. It is set if this node is a clone of a node that has run, in which case
    /// its input is the plan that gave that run's result.
    unrun: Option<Plan>,
}

impl Retrying {
    pub fn new(planned: Arc<Planned>) -> Self {
        Self {
            planned,
            outcome: Arc::default(),
            rounds: Rounds::default(),
            unrun: None,
        }
    }
}

/// A clone starts without an outcome, like a node that has not run.
impl Clone for Retrying {
    fn clone(&self) -> Self {
        Self {
            unrun: self.outcome.unrun.get().or(self.unrun.as_ref()).cloned(),
            ..Self::new(Arc::clone(&self.planned))
        }
    }
}

impl Wrapper for Retrying {
    const NAME: &'static str = "FallbackExec";

    fn details(&self) -> Vec<String> {
        Vec::from_iter(self.outcome.note.get().cloned())
    }

    /// Promises only the properties that a replacement plan can be given too: the number of
    /// partitions, and the order if it is used.
    fn properties(&self, input: &Plan) -> Result<Arc<PlanProperties>> {
        let order = if self.planned.ordered {
            input.output_ordering().cloned()
        } else {
            None
        };
        let partitions = input.output_partitioning().partition_count();
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(EquivalenceProperties::new_with_orderings(
                input.schema(),
                order,
            ))
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Ok(Arc::new(properties))
    }

    fn shown<'a>(&'a self, input: &'a Plan) -> &'a Plan {
        self.outcome.answered.get().unwrap_or(input)
    }

    /// The plan that gave the result holds the meters of its own run, so the next run starts from
    /// the original plan.
    fn reset(node: &WrapperExec<Self>) -> Result<Plan> {
        let input = match node.wrapper.clone().unrun {
            Some(unrun) => reset_plan_states(unrun)?,
            None => Arc::clone(&node.input),
        };
        Self::new(Arc::clone(&node.wrapper.planned)).around(input)
    }

    /// A replacement plan would lack any filter that was pushed through this node. So only dynamic
    /// filters pass, since losing one changes no result.
    fn passes_filters(&self, phase: FilterPushdownPhase) -> bool {
        phase == FilterPushdownPhase::Post
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let own = &node.wrapper;
        own.rounds.take(partition, || {
            let execution = Execution {
                planned: Arc::clone(&own.planned),
                ours: Arc::clone(&node.input),
                promised: Arc::clone(node.properties()),
                outcome: Arc::clone(&own.outcome),
                reserved: context.memory_pool().reserved(),
                context,
            };
            let partitions = execution.promised.partitioning.partition_count();
            let started = execution.start().map(move |started| {
                let failed = |error| failing(error, partitions);
                let streams = started.unwrap_or_else(failed).into_iter();
                Arc::new(Mutex::new(Vec::from_iter(streams.map(Some))))
            });
            let started = started.boxed().shared();
            let each = (0..partitions).map(|at| {
                let own = started
                    .clone()
                    .map(move |all| all.lock().get_mut(at)?.take());
                own.map(stream::iter).flatten_stream().flatten().boxed()
            });
            Ok(each.collect())
        })
    }
}

/// One stream for each partition, each of which gives `error`. A stream that just ended would look
/// like a partition with no rows.
fn failing(error: DataFusionError, partitions: usize) -> Vec<Batches> {
    let fails = |error| stream::iter([Err(error)]).boxed();
    if partitions == 1 {
        return vec![fails(error)];
    }
    let error = Arc::new(error);
    Vec::from_iter((0..partitions).map(|_| fails(DataFusionError::from(&error))))
}
