//! Handles NULLs for a `NOT IN` that has spilled.
//!
//! `x NOT IN (set)` is an anti join, except for NULLs. A NULL in the set lets no row pass, and a
//! NULL `x` passes only if the set is empty. Both facts are known once the whole set is on disk.

use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_plan::joins::HashJoinExec;

use super::split::{Part, Side};

/// Whether a null-aware join tests one value against a set that is the same for all rows.
pub fn is_plain(join: &HashJoinExec) -> bool {
    matches!(join.join_type, JoinType::LeftAnti | JoinType::RightAnti)
        && join.on.len() == 1
        && join.filter.is_none()
        && join.null_equality == NullEquality::NullEqualsNothing
}

/// Sets up the two sides so that their plain anti join gives the result of `NOT IN`. Returns false
/// if that result is empty, because the set has a NULL.
pub fn prepare(join: &HashJoinExec, [left, right]: [(&mut Side, &[Part]); 2]) -> bool {
    let ((tested, _), (_, set)) = match join.join_type {
        JoinType::LeftAnti => (left, right),
        _ => (right, left),
    };
    tested.skips_null_keys = set.iter().any(|part| part.size.rows > 0);
    !set.iter().any(|part| part.has_null_keys)
}
