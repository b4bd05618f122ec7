//! Below `ORDER BY ... LIMIT`, DataFusion lets a grouping keep only its first groups. It finds that
//! grouping by a column's name, and looks through any node that keeps the number of rows. But a
//! window reads the other groups too, and so do the other uses of a shared sub-plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::operator::{Plan, Role};

pub(crate) fn guard_top_groups(plan: Plan) -> Result<Plan> {
    visit(plan, None)
}

/// Removes the limit from each grouping that may not have one. `ranked_by` is set if only the
/// node's first rows, in the order of that column, are needed.
#[recursive::recursive]
fn visit(mut node: Plan, ranked_by: Option<usize>) -> Result<Plan> {
    if let Some(grouping) = node.downcast_ref::<AggregateExec>()
        && keeps_first_groups(grouping)
        && ranked_by != Some(ranking_column(grouping))
    {
        // Only this deprecated method removes the limit and keeps the schema.
        #[allow(deprecated)]
        let whole = grouping.with_new_limit_options(None);
        node = Arc::new(whole);
    }
    let inputs = node.children().into_iter().enumerate();
    let inputs = inputs.map(|(at, input)| visit(Arc::clone(input), of_input(&node, at, ranked_by)));
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs)
}

fn keeps_first_groups(grouping: &AggregateExec) -> bool {
    (grouping.limit_options()).is_some_and(|limit| limit.descending.is_some())
}

/// The column that a limited grouping ranks its groups by. Such a grouping has one key. It ranks by
/// its one `min` or `max` if it has one, and otherwise by the key.
fn ranking_column(grouping: &AggregateExec) -> usize {
    grouping.aggr_expr().len()
}

fn of_input(node: &Plan, input: usize, ranked_by: Option<usize>) -> Option<usize> {
    let position = |expr: &PhysicalExprRef| Some(expr.downcast_ref::<Column>()?.index());
    if let Some(sort) = node.downcast_ref::<SortExec>()
        && node.fetch().is_some()
    {
        return position(&sort.expr().first().expr);
    }
    let ranked_by = ranked_by?;
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        return position(&projection.expr()[ranked_by].expr);
    }
    if let Some(grouping) = node.downcast_ref::<AggregateExec>() {
        // The final stage has its columns at the same positions as the partial stage.
        let is_last_stage = grouping.mode().input_mode() != AggregateInputMode::Raw;
        return (keeps_first_groups(grouping) && is_last_stage).then_some(ranked_by);
    }
    let passes_rows_on = Role::of(node.as_ref()) == Role::Serves(input)
        || matches!(node.children()[..], [only] if only.schema() == node.schema());
    passes_rows_on.then_some(ranked_by)
}
