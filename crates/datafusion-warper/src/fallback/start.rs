use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties};
use futures::future::{BoxFuture, FutureExt, TryFutureExt, poll_fn, ready};
use futures::stream::{self, StreamExt, TryStreamExt};
use futures_timer::Delay;

use crate::compat::reset;
use crate::operator::{Batches, Plan, keeps_memory};

/// The longest wait for a dropped plan's tasks to give their memory back, in milliseconds.
const RELEASE_MILLIS: usize = 200;

/// `plan` with new nodes in place of those that keep memory once they have run, so that dropping
/// it frees them. It shares the others, which may be the app's own.
pub(super) fn fresh_copy(plan: &Plan) -> Result<Plan> {
    let copy =
        Arc::clone(plan).transform_up(|node| reset_if_it_keeps_memory(node).map(Transformed::yes));
    Ok(copy?.data)
}

pub(super) fn reset_if_it_keeps_memory(node: Plan) -> Result<Plan> {
    if keeps_memory(node.as_ref()) {
        return reset(node);
    }
    Ok(node)
}

/// Waits briefly until the pool's use is back at `reserved`. A dropped plan's tasks stop only when
/// they next yield.
pub(super) async fn memory_released(context: &TaskContext, reserved: usize) {
    let pool = context.memory_pool();
    for _ in 0..RELEASE_MILLIS {
        if matches!(pool.memory_limit(), MemoryLimit::Infinite) || pool.reserved() <= reserved {
            return;
        }
        Delay::new(Duration::from_millis(1)).await;
    }
}

/// Adapts `plan` to the number of partitions and the order that the original plan has `promised`.
pub(super) fn conformed(mut plan: Plan, promised: &PlanProperties) -> Result<Plan> {
    plan = match promised.partitioning.partition_count() {
        count if count == plan.output_partitioning().partition_count() => plan,
        1 => Arc::new(CoalescePartitionsExec::new(plan)),
        count => Arc::new(RepartitionExec::try_new(
            plan,
            Partitioning::RoundRobinBatch(count),
        )?),
    };
    match promised.output_ordering() {
        Some(order)
            if !plan
                .equivalence_properties()
                .ordering_satisfy(order.clone())? =>
        {
            Ok(Arc::new(
                SortExec::new(order.clone(), plan).with_preserve_partitioning(true),
            ))
        }
        _ => Ok(plan),
    }
}

pub(super) fn streams(plan: &Plan, context: &Arc<TaskContext>) -> Result<Vec<Batches>> {
    let partitions = 0..plan.output_partitioning().partition_count();
    partitions
        .map(|at| Ok(plan.execute(at, Arc::clone(context))?.boxed()))
        .collect()
}

/// Starts `plan`, and gives its streams once they have a first batch. It waits for every partition
/// if `all` is set, and otherwise for any one.
///
/// One partition may be unable to start until another is read further. So waiting for all is safe
/// only if every join ends before the first batch.
pub(super) async fn held_back(
    plan: &Plan,
    context: &Arc<TaskContext>,
    all: bool,
) -> Result<Vec<Batches>> {
    let streams = streams(plan, context)?;
    let alone = streams.len() == 1;
    let start = |batches| -> Option<BoxFuture<_>> {
        Some(match alone {
            true => first_batch(batches).boxed(),
            false => SpawnedTask::spawn(first_batch(batches))
                .map(|joined| {
                    joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
                })
                .boxed(),
        })
    };
    let mut waiting: Vec<_> = streams.into_iter().map(start).collect();
    let mut started: Vec<Option<Batches>> = waiting.iter().map(|_| None).collect();
    let enough = poll_fn(|cx| {
        for (waiting, started) in waiting.iter_mut().zip(&mut started) {
            if let Some(Poll::Ready(first)) = waiting.as_mut().map(|first| first.poll_unpin(cx)) {
                (*waiting, *started) = (None, first?);
            }
        }
        match waiting.iter().all(Option::is_none) || !all && started.iter().any(Option::is_some) {
            true => Poll::Ready(Ok::<_, DataFusionError>(())),
            false => Poll::Pending,
        }
    });
    enough.await?;
    let each = waiting.into_iter().zip(started).map(|(waiting, started)| {
        let first = waiting.unwrap_or_else(|| ready(Ok(started)).boxed());
        first
            .map_ok(|batches| stream::iter(batches).flatten())
            .try_flatten_stream()
            .boxed()
    });
    Ok(each.collect())
}

/// The same stream once it has rows, or `None` if it ends without any.
async fn first_batch(mut batches: Batches) -> Result<Option<Batches>> {
    let first = async {
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                return Ok(Some(stream::iter([Ok(batch)]).chain(batches).boxed()));
            }
        }
        Ok(None)
    };
    let first = AssertUnwindSafe(first).catch_unwind().await;
    first.unwrap_or_else(|_| Err(internal_datafusion_err!("a part of the plan panicked")))
}
