use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use warper_exec::BatchTopKExec;

use crate::operator::{JoinView, Plan};

/// Whether every join has ended by the time that each partition has given a batch or ended.
///
/// A plan's `EmissionType` does not tell: a final stage may wait for one partition only.
pub(crate) fn joins_end_first(mut node: &Plan) -> bool {
    // Whether all of the node's partitions are waited for, or any one; and for their ends, or
    // only for their first batches.
    let (mut all, mut ends) = (true, false);
    loop {
        if node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() {
            // Each output ends after every input has, but starts with the first of them.
            all = ends;
        } else if reads_all_first(node) {
            ends = true;
            all |= node.output_partitioning().partition_count() == 1;
        } else if node.fetch().is_some() {
            ends = false;
        }
        node = match (node.name(), &node.children()[..]) {
            _ if all && ends => return true,
            _ if JoinView::of(node.as_ref()).is_some() => return false,
            // Their other inputs end before this one gives a row.
            ("ScalarSubqueryExec", [input, ..])
            | ("MaterializedCteExec", [_, input])
            | (_, [input]) => input,
            _ => return false,
        };
    }
}

fn reads_all_first(node: &Plan) -> bool {
    if let Some(sort) = node.downcast_ref::<SortExec>() {
        // A sort passes a sorted input on, and a top-k stops early on a partly sorted one.
        let input = sort.input().equivalence_properties();
        return matches!(
            input.ordering_satisfy([sort.expr().first().clone()]),
            Ok(false)
        );
    }
    node.is::<BatchTopKExec>()
        || node.downcast_ref::<AggregateExec>().is_some_and(|stage| {
            stage.mode().output_mode() == AggregateOutputMode::Final
                && node.maintains_input_order() == [false]
                && stage.limit_options().is_none()
        })
}
