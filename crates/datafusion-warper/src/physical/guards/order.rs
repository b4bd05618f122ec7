//! Hash and sort-merge joins claim that their output is ordered by the streamed side and then by
//! the other side. That is false when streamed rows tie, since each is paired with all its matches
//! in turn.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::{PhysicalSortExpr, add_offset_to_expr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties};

use crate::operator::{Plan, Wrapper};

/// Keeps a join from claiming that order. This must run before DataFusion enforces sorting.
pub(super) fn guard_order(node: Plan) -> Result<Plan> {
    if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        return match join.join_type() {
            JoinType::Inner | JoinType::Left | JoinType::Right => KeyOrder.around(node),
            _ => Ok(node),
        };
    }
    match node.downcast_ref::<HashJoinExec>() {
        Some(join)
            if matches!(join.join_type, JoinType::Inner | JoinType::Right)
                && may_be_ordered(&join.left)? =>
        {
            let inputs = vec![
                Unordered.around(Arc::clone(&join.left))?,
                Arc::clone(&join.right),
            ];
            replace_children_if_necessary(node, inputs)
        }
        _ => Ok(node),
    }
}

/// Removes the guard from a hash join whose probe side has no order once sorting is settled. Such a
/// join claims no order anyway.
pub(super) fn without_needless_guard(node: Plan) -> Result<Plan> {
    let join = node.downcast_ref::<HashJoinExec>();
    let Some(join) = join.filter(|join| join.right.output_ordering().is_none()) else {
        return Ok(node);
    };
    let build = Arc::clone(&join.left).transform_down(|below| {
        Ok(match Unordered::of(below.as_ref()) {
            Some(guard) => {
                Transformed::new(Arc::clone(&guard.input), true, TreeNodeRecursion::Jump)
            }
            None if below.children().len() == 1 => Transformed::no(below),
            None => Transformed::new(below, false, TreeNodeRecursion::Jump),
        })
    });
    let inputs = vec![build?.data, Arc::clone(&join.right)];
    replace_children_if_necessary(node, inputs)
}

/// Whether `input` has an order, or may get one from a sort that is added later.
fn may_be_ordered(input: &Plan) -> Result<bool> {
    input.exists(|node| {
        let mut required = node.required_input_ordering().into_iter().flatten();
        Ok(node.output_ordering().is_some() || required.next().is_some())
    })
}

fn ordered_by(input: &Plan, order: Vec<PhysicalSortExpr>) -> Arc<PlanProperties> {
    let mut equivalences = input.equivalence_properties().clone();
    equivalences.clear_orderings();
    equivalences.add_orderings((!order.is_empty()).then_some(order));
    Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(equivalences))
}

/// Hides the order of a hash join's build side.
#[derive(Clone, Debug)]
pub(crate) struct Unordered;

impl Wrapper for Unordered {
    const NAME: &'static str = "UnorderedExec";
    const MAINTAINS_ORDER: bool = false;

    fn properties(&self, input: &Plan) -> Result<Arc<PlanProperties>> {
        Ok(ordered_by(input, Vec::new()))
    }

    fn passes_projections(&self) -> bool {
        true
    }
}

/// Sits above a sort-merge join, and reports only the order of its keys. The order of an input
/// cannot be hidden instead, because the join needs both inputs sorted.
#[derive(Clone, Debug)]
pub(crate) struct KeyOrder;

impl Wrapper for KeyOrder {
    const NAME: &'static str = "KeyOrderExec";
    const MAINTAINS_ORDER: bool = false;

    fn properties(&self, input: &Plan) -> Result<Arc<PlanProperties>> {
        let mut order = Vec::new();
        // A row counter may have been inserted between this node and the join.
        let mut below = [input].into_iter().chain(input.children());
        if let Some(join) = below.find_map(|node| node.downcast_ref::<SortMergeJoinExec>()) {
            let offset = join.left().schema().fields().len() as isize;
            for ((left, right), options) in join.on().iter().zip(join.sort_options()) {
                let key = match join.join_type() {
                    JoinType::Right => add_offset_to_expr(Arc::clone(right), offset)?,
                    _ => Arc::clone(left),
                };
                order.push(PhysicalSortExpr::new(key, *options));
            }
        }
        if !input
            .equivalence_properties()
            .ordering_satisfy(order.clone())?
        {
            order.clear();
        }
        Ok(ordered_by(input, order))
    }
}
