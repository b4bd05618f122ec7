//! A window with an empty `OVER ()` needs its input in one partition, and so does an `OFFSET`. If
//! those partitions are sorted as a top-k above wants them, DataFusion merges them, drops the sort
//! and gives its limit to the merge. The window or the `OFFSET` then sees only the first rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::operator::{Plan, Wrapper, is_window};

/// Keeps a top-k's limit above such nodes. It must run before orders are enforced.
pub(crate) fn guard_early_limit(node: Plan) -> Result<Plan> {
    let Some(sort) = node.downcast_ref::<SortExec>() else {
        return Ok(node);
    };
    if sort.fetch().is_none() || !sort.input().exists(|below| Ok(gathers_unsorted(below)))? {
        return Ok(node);
    }
    let input = LimitBarrier.around(Arc::clone(sort.input()))?;
    replace_children_if_necessary(node, vec![input])
}

fn gathers_unsorted(node: &Plan) -> bool {
    match node.downcast_ref::<GlobalLimitExec>() {
        Some(limit) => limit.skip() > 0,
        None => is_window(node.as_ref()) && node.required_input_ordering()[0].is_none(),
    }
}

/// DataFusion looks for a merge only through nodes that claim to maintain their input's order.
#[derive(Clone, Debug)]
pub(crate) struct LimitBarrier;

impl Wrapper for LimitBarrier {
    const NAME: &'static str = "LimitBarrierExec";
    const MAINTAINS_ORDER: bool = false;
}
