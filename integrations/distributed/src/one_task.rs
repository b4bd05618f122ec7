//! Finds the nodes that give correct results only if they run in a single task.
//!
//! DataFusion assumes that an input with one partition holds all rows, and adds no merge or
//! repartition above it. datafusion-distributed may still spread that input over tasks. This can
//! happen in its own plans, and Warper's choices of build side and algorithm make it happen in
//! other places.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning,
};
use datafusion_distributed::{BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn cap_tasks(
    event: DesiredTaskCountEvent,
) -> Option<Result<DesiredTaskCountEventResponse>> {
    let node = event.plan;
    let needs_one = needs_all_rows(node) || limits_all_rows(node) || promises_order(node);
    needs_one.then(|| Ok(DesiredTaskCountEventResponse::maximum(1)))
}

fn is_alone(node: &Plan) -> bool {
    node.output_partitioning().partition_count() == 1
}

/// Whether `node` needs all rows, or all rows of a key, from an input that no merge or repartition
/// gathers for it.
fn needs_all_rows(node: &Plan) -> bool {
    let is_broadcast = |input: &Plan| {
        let merge = input.downcast_ref::<CoalescePartitionsExec>();
        merge.is_some_and(|merge| merge.input().is::<BroadcastExec>())
    };
    let needs = node.input_distribution_requirements().into_per_child();
    node.children().into_iter().zip(needs).any(|(input, need)| {
        !matches!(need, Distribution::UnspecifiedDistribution)
            && is_alone(input)
            && !is_broadcast(input)
    })
}

/// Whether `node` has a limit on a single partition. That may be the query's only limit, and each
/// task would apply it separately.
fn limits_all_rows(node: &Plan) -> bool {
    node.fetch().is_some() && is_alone(node)
}

/// A shuffle claims the order of its input, but interleaves the rows of several tasks.
fn promises_order(node: &Plan) -> bool {
    let shuffle = node.downcast_ref::<RepartitionExec>();
    shuffle.is_some_and(|shuffle| matches!(shuffle.partitioning(), Partitioning::Hash(..)))
        && node.output_ordering().is_some()
}
