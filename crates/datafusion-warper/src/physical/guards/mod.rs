//! Workarounds for faults of DataFusion's operators. DataFusion's own plans seldom meet these
//! faults, and Warper's plans meet them more often. Every plan that passes through Warper gets
//! these guards, retries and trials included.
//!
//! Each file stands alone, and its header explains its fault.
//!
//! | File | Fault |
//! | --- | --- |
//! | `buffers` | a string column's list of buffers grows exponentially along a chain of joins |
//! | `early_limit` | a top-k's limit moves below a window or an `OFFSET` |
//! | `inlining` | a filter grows exponentially as it is pushed through projections |
//! | `order` | a join claims an order that its output lacks |
//! | `nan` | a dynamic filter prunes NaN keys, or has wrong bounds for a list or a struct |
//! | `pruning` | any filter prunes Parquet by bounds that leave NaN out |
//! | `reserve` | a sort reserves more memory than the pool has |
//! | `rollup` | on DataFusion 55, a key that grouping sets make NULL is taken to be constant |
//! | `top_groups` | a grouping keeps only its first groups, though the others are needed |
//! | `zeros` | a sort-merge join loses pairs if a key has both -0.0 and 0.0 |
//! | `waiting` | a join waits for a partition that is never polled |

pub mod buffers;
pub mod early_limit;
pub mod inlining;
pub mod nan;
pub mod order;
pub mod pruning;
pub mod reserve;
pub mod rollup;
pub mod top_groups;
pub mod waiting;
mod zeros;

use datafusion::common::Result;
pub(super) use reserve::guard_reserve;

use crate::operator::Plan;

/// Adds the guards that must be in place before DataFusion enforces sorting and distribution.
pub(super) fn guard_chosen(node: Plan) -> Result<Plan> {
    order::guard_order(zeros::guard_zeros(node)?)
}

/// Adds the guards that depend on dynamic filters and partitioning, which are settled last.
pub(super) fn guard_finished(node: Plan, is_split: bool) -> Result<Plan> {
    let node = buffers::guard_buffers(order::without_needless_guard(node)?)?;
    waiting::guard_waiting(nan::guard_nan(node, is_split)?)
}
