//! Replaces `BoundedWindowAggExec`, which works row by row, by `SortedWindowExec`, which computes
//! whole window partitions at a time.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use warper_exec::SortedWindowExec;

use super::Finishing;
use crate::operator::Plan;

pub(super) fn sorted_window(own: &mut Finishing, node: Plan, _: Option<usize>) -> Result<Plan> {
    let statement = own.statement;
    // `SortedWindowExec` holds rows that it does not report to the memory pool.
    let may_replace =
        statement.choices.windows && !statement.memory.is_limited && statement.split.is_none();
    match node.downcast_ref::<BoundedWindowAggExec>() {
        Some(window)
            if may_replace && follows_sort(&node) && SortedWindowExec::can_replace(window) =>
        {
            own.replaced = true;
            Ok(Arc::new(SortedWindowExec::try_new(window)?))
        }
        _ => Ok(node),
    }
}

/// Whether there is a sort below `node`. `SortedWindowExec` reads further ahead than DataFusion's
/// window does. After a sort that costs nothing, since all rows are computed already.
fn follows_sort(node: &Plan) -> bool {
    matches!(node.children()[..], [input] if input.is::<SortExec>() || follows_sort(input))
}
