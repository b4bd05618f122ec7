use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;

use super::counters::dynamic_filters_in;
use super::estimate_exec::ENDED;
use super::{Estimated, Run};
use crate::cluster::Cluster;
use crate::operator::{Batches, Plan, Wrapper, WrapperExec, watched};

/// Once its input has ended without an error, fetches the workers' counts and reports the run.
#[derive(Clone, Debug)]
pub(crate) struct Gather {
    run: Arc<Run>,
    cluster: Arc<dyn Cluster>,
    ended: Arc<AtomicUsize>,
}

impl Gather {
    pub fn new(run: Arc<Run>, cluster: Arc<dyn Cluster>) -> Self {
        run.await_workers();
        Self {
            run,
            cluster,
            ended: Arc::default(),
        }
    }

    fn end_partition(self, input: &Plan) {
        // A later execution adds to the same metrics, so only the first is counted.
        if self.ended.fetch_add(1, SeqCst) + 1 != input.output_partitioning().partition_count() {
            return;
        }
        let input = Arc::clone(input);
        // The query does not wait for this.
        tokio::spawn(async move {
            let measured = self.cluster.with_metrics(input).await;
            if measured.and_then(|plan| self.count(&plan, 1)).is_err() {
                tracing::debug!("some workers sent no row counts");
            }
            self.run.gathered();
        });
    }

    /// Sets the counters at and below `node`, which ran as this many `tasks`. Gives the nodes at
    /// and below it that read a dynamic filter.
    #[recursive::recursive]
    fn count(&self, node: &Plan, tasks: usize) -> Result<Vec<Plan>> {
        let input_tasks = self.cluster.input_tasks(node.as_ref()).unwrap_or(tasks);
        let mut readers = Vec::new();
        for input in node.children() {
            readers.extend(self.count(input, input_tasks)?);
        }
        if reads_dynamic_filter(node)? {
            readers.push(Arc::clone(node));
        }
        let counter = Estimated::of(node.as_ref()).and_then(|own| own.wrapper.counter.as_ref());
        if let Some((counter, metrics)) = counter.zip(node.metrics()) {
            let ended = metrics.sum_by_name(ENDED).map(|ended| ended.as_usize());
            if ended == Some(tasks * node.output_partitioning().partition_count()) {
                counter.set(metrics.output_rows().unwrap_or(0), &readers);
            }
        }
        Ok(readers)
    }
}

fn reads_dynamic_filter(node: &Plan) -> Result<bool> {
    let own = node.downcast_delegate().unwrap_or(node.as_ref());
    let produced = own.dynamic_expressions_produced();
    let is_foreign = |id| produced.iter().all(|own| own.expression_id() != Some(id));
    Ok(dynamic_filters_in(own)?.into_iter().any(is_foreign))
}

impl Wrapper for Gather {
    const NAME: &'static str = "GatherCountsExec";

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (gather, input) = (node.wrapper.clone(), Arc::clone(&node.input));
        let batches = input.execute(partition, context)?;
        Ok(watched(
            batches,
            |_| {},
            move || gather.end_partition(&input),
        ))
    }
}
