//! DataFusion's joins and sorts have faults that its own plans seldom meet, and ours more often. Every plan
//! that passes through Warper gets these guards, retries and trials included.
//!
//! | File | Fault |
//! | --- | --- |
//! | `buffers` | a string column's list of buffers grows exponentially along a chain of joins |
//! | `inlining` | a filter grows exponentially as it is pushed through projections |
//! | `order` | a join claims an order that its output lacks |
//! | `nan` | a dynamic filter prunes the rows whose key is NaN, or has wrong bounds for a list or a struct |
//! | `pruning` | any filter prunes Parquet by bounds that leave NaN out |
//! | `reserve` | a sort sets aside more than the pool has |
//! | `rollup` | on DataFusion 55, a key that grouping sets make NULL is taken to be constant |
//! | `top_groups` | a grouping keeps only its first groups, though the others are needed |
//! | `zeros` | a sort-merge join loses pairs among zeros of both signs |
//! | `waiting` | a join waits for a partition that is never polled |

pub mod buffers;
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

/// The guards that must be in place before orders and partitions are enforced.
pub(super) fn guard_chosen(node: Plan) -> Result<Plan> {
    order::guard_order(zeros::guard_zeros(node)?)
}

/// The guards that depend on dynamic filters and partitions, which are settled last.
pub(super) fn guard_finished(node: Plan, is_split: bool) -> Result<Plan> {
    let node = buffers::guard_buffers(order::without_needless_guard(node)?)?;
    waiting::guard_waiting(nan::guard_nan(node, is_split)?)
}
