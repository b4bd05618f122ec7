//! Finds the joins and groupings whose output order a node above relies on.
//!
//! DataFusion drops a sort whose input has the order already, and leaves no trace of it. So an
//! order counts as used unless every node that it reaches is known to ignore it.

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::positions::has_position;
use super::statement::Root;
use crate::operator::{Plan, Wrapper};

/// Which nodes have an output order that must be preserved.
#[derive(Default)]
pub(super) struct OrderUse {
    pub of_root: bool,
    /// One entry for each join and grouping, by position.
    pub by_position: Vec<bool>,
}

impl OrderUse {
    /// `sorted` says whether the statement's query has an `ORDER BY` for its result.
    pub fn new(plan: &Plan, sorted: bool) -> Result<Self> {
        let mut found = Self::default();
        found.walk(plan, false, sorted)?;
        Ok(found)
    }

    #[recursive::recursive]
    fn walk(&mut self, node: &Plan, mut used: bool, sorted: bool) -> Result<()> {
        if Root::of(node.as_ref()).is_some() {
            used |= sorted;
            self.of_root = used;
        }
        // A limit may rely on an `ORDER BY` whose sort DataFusion has dropped.
        used |= node.fetch().is_some() || node.name().ends_with("LimitExec");
        let (maintained, required) = (node.maintains_input_order(), node.required_input_ordering());
        for (at, input) in node.children().into_iter().enumerate() {
            let is_used = used && maintained.get(at) == Some(&true)
                || required.get(at).is_some_and(Option::is_some)
                || profits_from_order(node)?;
            self.walk(input, is_used, sorted)?;
        }
        if has_position(node.as_ref()) {
            self.by_position
                .push(used && node.output_ordering().is_some());
        }
        Ok(())
    }
}

fn profits_from_order(node: &Plan) -> Result<bool> {
    if let Some(sort) = node.downcast_ref::<SortExec>() {
        return (sort.input().equivalence_properties())
            .ordering_satisfy([sort.expr().first().clone()]);
    }
    Ok(node.downcast_ref::<AggregateExec>().is_some_and(|stage| {
        node.maintains_input_order() == [true]
            || stage
                .aggr_expr()
                .iter()
                .any(|function| !function.order_bys().is_empty())
    }))
}
