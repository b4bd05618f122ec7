use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::MetricBuilder;
use futures::StreamExt;

use super::run::RowCounter;
use crate::operator::{Batches, Wrapper, WrapperExec};
use crate::plan::RowEstimate;

/// Passes its input through, counts its rows, and says how many it expects.
#[derive(Clone, Debug)]
pub(crate) struct Estimated {
    pub rows: RowEstimate,
    pub(super) reasons: Vec<String>,
    pub(super) counter: Option<RowCounter>,
}

impl Wrapper for Estimated {
    const NAME: &'static str = "EstimateExec";

    fn details(&self) -> Vec<String> {
        let mut details = match self.rows.estimate {
            Some(estimate) => vec![
                format!("estimate={:.0}", estimate.rows),
                format!("range={:.0}..{:.0}", estimate.low, estimate.high),
                format!("source={}", estimate.source),
            ],
            None => vec!["estimate=none".into()],
        };
        details.extend(self.rows.doubt.iter().map(|why| format!("why=[{why}]")));
        details.extend_from_slice(&self.reasons);
        details
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let mut input = node.input.execute(partition, context)?;
        let rows = MetricBuilder::new(&node.metrics).output_rows(partition);
        let partitions = node.input.output_partitioning().partition_count();
        let mut tally = (node.wrapper.counter.as_ref()).map(|c| c.start(partition, partitions));
        let counted = futures::stream::poll_fn(move |cx| {
            let next = std::task::ready!(input.poll_next_unpin(cx));
            match &next {
                Some(Ok(batch)) => rows.add(batch.num_rows()),
                Some(Err(_)) => tally = None,
                None => (tally.take().into_iter()).for_each(|tally| tally.end(rows.value())),
            }
            next.into()
        });
        Ok(counted.boxed())
    }
}
