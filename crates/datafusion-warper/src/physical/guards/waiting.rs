//! Prevents a deadlock between two joins. A hash join with a dynamic filter gives no row until all
//! its partitions have been polled. But a partitioned join above it never polls the partitions in
//! which its other input is empty.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use futures::channel::oneshot;
use futures::future::{FutureExt, lazy};
use futures::stream::{self, StreamExt};

use crate::operator::{Batches, JoinAlgorithm, JoinView, Plan, Rounds, Wrapper, WrapperExec};

pub(super) fn guard_waiting(node: Plan) -> Result<Plan> {
    let skippable = match JoinView::of(node.as_ref()).map(|join| join.algorithm) {
        Some(JoinAlgorithm::PartitionedHash) => [false, true],
        Some(JoinAlgorithm::SortMerge) => [true, true],
        _ => return Ok(node),
    };
    let inputs =
        node.children()
            .into_iter()
            .zip(skippable)
            .map(
                |(input, skippable)| match skippable && waits_for_all(input)? {
                    true => StartAll::default().around(Arc::clone(input)),
                    false => Ok(Arc::clone(input)),
                },
            );
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs)
}

/// Whether a partition of `input` can wait for another one to be polled.
fn waits_for_all(input: &Plan) -> Result<bool> {
    let found = input.apply(|node| {
        // A repartition polls all its inputs, and so does a node that merges them.
        Ok(
            if node.is::<RepartitionExec>() || node.output_partitioning().partition_count() == 1 {
                TreeNodeRecursion::Jump
            } else if JoinView::of(node.as_ref()).is_some()
                && !node.dynamic_expressions_produced().is_empty()
            {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            },
        )
    });
    Ok(found? == TreeNodeRecursion::Stop)
}

/// When any of its partitions is polled, runs all of them up to their first batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct StartAll(Rounds);

impl Wrapper for StartAll {
    const NAME: &'static str = "StartAllExec";

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        node.wrapper.0.take(partition, || {
            let (mut starts, mut firsts) = (Vec::new(), Vec::new());
            for at in 0..node.input.output_partitioning().partition_count() {
                let (batches, (send, first)) = (
                    node.input.execute(at, Arc::clone(&context))?,
                    oneshot::channel(),
                );
                // If the partition's stream has been dropped, the send fails and drops its input
                // too.
                starts.push(
                    batches
                        .into_future()
                        .map(|started| drop(send.send(started))),
                );
                firsts.push(first);
            }
            let tasks =
                lazy(|_| Arc::new(Vec::from_iter(starts.into_iter().map(SpawnedTask::spawn))));
            let tasks = tasks.boxed().shared();
            let each = firsts.into_iter().map(|first| {
                let tasks = tasks.clone();
                let batches = async move {
                    let _running = tasks.await;
                    match first.await {
                        Ok((Some(first), rest)) => stream::iter([first]).chain(rest).boxed(),
                        Ok((None, _)) => stream::empty().boxed(),
                        Err(_) => stream::iter([datafusion::common::exec_err!(
                            "a partition of a join panicked"
                        )])
                        .boxed(),
                    }
                };
                batches.flatten_stream().boxed()
            });
            Ok(each.collect())
        })
    }
}
