//! Grouping sets put NULL in place of some keys. DataFusion 55 still takes such a key to be constant,
//! sorted or equal to another if its input was. It then ends groups early, or leaves out a sort.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties};

use crate::compat::MISJUDGES_GROUPING_SETS;
use crate::operator::{Plan, Wrapper};

/// Hides the constants, orderings and equalities that a grouping with grouping sets claims. This
/// must run before any rule relies on them.
pub(crate) fn guard_rollup(node: Plan) -> Result<Plan> {
    let aggregate = node.downcast_ref::<AggregateExec>();
    let has_sets = aggregate.is_some_and(|own| own.group_expr().has_grouping_set());
    let known = node.equivalence_properties();
    let has_claims = !known.eq_group().is_empty() || !known.oeq_class().is_empty();
    match MISJUDGES_GROUPING_SETS && has_sets && has_claims {
        true => RolledUp.around(node),
        false => Ok(node),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RolledUp;

impl Wrapper for RolledUp {
    const NAME: &'static str = "RolledUpExec";
    const MAINTAINS_ORDER: bool = false;

    fn properties(&self, input: &Plan) -> Result<Arc<PlanProperties>> {
        let partitions = input.output_partitioning().partition_count();
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(EquivalenceProperties::new(input.schema()))
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Ok(Arc::new(properties))
    }
}
