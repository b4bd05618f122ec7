//! A Parquet row group is read by one partition, so a small table can leave the others idle.
//! That costs little until a join multiplies its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::{AcrossPartitions, Partitioning};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;

use super::Finishing;
use crate::operator::Plan;
use crate::simulation::Decision;

/// A join's probe side is spread only if the join gives at least `MIN_OUTPUT` rows, and
/// `MIN_FAN_OUT` times its probe rows. The repartition then costs under a hundredth of the join.
const MIN_OUTPUT: f64 = 1e6;
const MIN_FAN_OUT: f64 = 4.0;

/// Adds a round-robin `RepartitionExec` to the probe side of a `CollectLeft` join with a large
/// output.
///
/// This runs after DataFusion's own rules, which would remove the repartition again. So it applies
/// only where no node above can rely on which rows are in which partition.
pub(super) fn spread_probes(
    own: &mut Finishing,
    node: Plan,
    position: Option<usize>,
) -> Result<Plan> {
    let may_spread = own.statement.choices.algorithm && !own.statement.memory.is_limited;
    let annotation = position.and_then(|at| own.annotations[at].as_ref());
    let annotation = annotation.filter(|join| may_spread && !join.kept);
    let Some((join, annotation)) = node.downcast_ref::<HashJoinExec>().zip(annotation) else {
        return Ok(node);
    };
    let probe = &join.right;
    let partitions = match *probe.output_partitioning() {
        Partitioning::UnknownPartitioning(count) | Partitioning::RoundRobinBatch(count) => count,
        _ => 1,
    };
    let constants = probe.equivalence_properties().constants();
    let may_move = probe.output_ordering().is_none()
        && constants
            .iter()
            .all(|c| c.across_partitions != AcrossPartitions::Heterogeneous);
    let [output, probed] =
        [&annotation.output, &annotation.inputs[1]].map(|n| n.estimate_for(Decision::JoinType));
    let multiplies = output
        .zip(probed)
        .is_some_and(|(output, probed)| output.rows >= MIN_OUTPUT.max(MIN_FAN_OUT * probed.rows));
    if join.mode != PartitionMode::CollectLeft
        || partitions < 2
        || !may_move
        || !multiplies
        || probe.is::<RepartitionExec>()
    {
        return Ok(node);
    }
    let spread =
        RepartitionExec::try_new(Arc::clone(probe), Partitioning::RoundRobinBatch(partitions))?;
    let inputs = vec![Arc::clone(&join.left), Arc::new(spread) as _];
    replace_children_if_necessary(node, inputs)
}
