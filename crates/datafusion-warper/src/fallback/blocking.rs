use datafusion::physical_plan::ExecutionPlanProperties;

use crate::operator::{JoinView, Plan, Role, reads_all_first};

/// Whether every join has ended by the time that each partition has given a batch or ended.
///
/// A plan's `EmissionType` does not tell: a final stage may wait for one partition only.
pub(crate) fn joins_end_first(mut node: &Plan) -> bool {
    // Walk down from the root. `all` says whether the consumer waits for all partitions of `node`,
    // or for any one. `ends` says whether it waits for their ends, or only for their first batches.
    let (mut all, mut ends) = (true, false);
    loop {
        let role = Role::of(node.as_ref());
        if matches!(role, Role::Shuffles | Role::Gathers) {
            // An output partition ends only after every input partition has ended, but can start as
            // soon as any one has started.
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
            // The other inputs of such a node end before the input `at` gives a row.
            (Role::Serves(at), inputs) if at < inputs.len() => inputs[at],
            (_, [input]) => input,
            _ => return false,
        };
    }
}
