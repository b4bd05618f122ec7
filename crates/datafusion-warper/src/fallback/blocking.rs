use datafusion::physical_plan::ExecutionPlanProperties;

use crate::operator::{JoinView, Plan, Role, reads_all_first};

/// Whether every join has ended by the time that each partition has given a batch or ended.
///
/// A plan's `EmissionType` does not tell: a final stage may wait for one partition only.
pub(crate) fn joins_end_first(mut node: &Plan) -> bool {
    // Whether all of the node's partitions are waited for, or any one; and for their ends, or
    // only for their first batches.
    let (mut all, mut ends) = (true, false);
    loop {
        let role = Role::of(node.as_ref());
        if matches!(role, Role::Shuffles | Role::Gathers) {
            // Each output ends after every input has, but starts with the first of them.
            all = ends;
        } else if reads_all_first(node.as_ref()) {
            ends = true;
            all |= node.output_partitioning().partition_count() == 1;
        } else if node.fetch().is_some() {
            ends = false;
        }
        node = match (role, &node.children()[..]) {
            _ if all && ends => return true,
            _ if JoinView::of(node.as_ref()).is_some() => return false,
            // Their other inputs end before this one gives a row.
            (Role::Serves(at), inputs) if at < inputs.len() => inputs[at],
            (_, [input]) => input,
            _ => return false,
        };
    }
}
