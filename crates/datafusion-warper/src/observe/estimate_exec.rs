use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::MetricBuilder;
use futures::{FutureExt, StreamExt};

use super::run::RowCounter;
use crate::operator::{Batches, SpillCounts, Wrapper, WrapperExec, watched};
use crate::plan::RowEstimate;

/// Passes its input through, counts its rows, and says how many it expects.
#[derive(Clone, Debug)]
pub(crate) struct Estimated {
    pub rows: RowEstimate,
    pub(super) reasons: Vec<String>,
    pub(super) counter: Option<RowCounter>,
    /// Whether the counts travel as metrics. They must if the node may run in several processes,
    /// each of which sees only some of the rows.
    pub(super) counts_in_metrics: bool,
}

/// The metric that counts the partitions that have ended. It tells a complete count from a partial
/// one.
pub(super) const ENDED: &str = "ended_partitions";

#[cfg(any(feature = "proto", feature = "df55"))]
impl Estimated {
    /// The node as a cluster's worker decodes it.
    pub fn remote(estimate: Option<warper_core::Estimate>) -> Self {
        Self {
            rows: RowEstimate {
                estimate,
                ..RowEstimate::default()
            },
            reasons: Vec::new(),
            counter: None,
            counts_in_metrics: true,
        }
    }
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
        // The fallback counts the spills of plans with joins. Keeping such a plan here would hold
        // the joins' memory until the stream ends.
        let counts_spills = (node.wrapper.counter.as_ref()).is_some_and(RowCounter::is_root)
            && !node.input.exists(|node| Ok(node.children().len() > 1))?;
        let spilling = counts_spills.then(|| (Arc::clone(&node.input), Arc::clone(&context)));
        let mut input = node.input.execute(partition, context)?.boxed();
        if node.wrapper.counts_in_metrics {
            // Yield after each batch. A join can otherwise keep its thread for minutes, and a
            // worker that answers no ping seems lost.
            let give_way = |batch| tokio::task::yield_now().map(|()| batch);
            input = input.then(give_way).boxed();
        }
        let rows = MetricBuilder::new(&node.metrics).output_rows(partition);
        let partitions = node.input.output_partitioning().partition_count();
        let Self {
            counter,
            counts_in_metrics,
            ..
        } = &node.wrapper;
        let counter = if *counts_in_metrics {
            None
        } else {
            counter.as_ref()
        };
        let tally = counter.map(|counter| counter.start(partition, partitions));
        let ended =
            counts_in_metrics.then(|| MetricBuilder::new(&node.metrics).counter(ENDED, partition));
        let seen = rows.clone();
        let end = move || {
            if let Some(ended) = &ended {
                ended.add(1);
            }
            if let Some(tally) = tally {
                tally.end(rows.value(), || {
                    spilling.map_or(0, |(plan, context)| {
                        SpillCounts::of(&plan, &context).total()
                    })
                });
            }
        };
        Ok(watched(input, move |batch| seen.add(batch.num_rows()), end))
    }
}
