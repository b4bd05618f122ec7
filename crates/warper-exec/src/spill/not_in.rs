//! `x NOT IN (set)` is an anti join but for NULLs. One in the set lets no row pass, and a NULL `x`
//! passes only if the set is empty. Both are known once the whole set is on disk.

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

/// Makes the anti join of two sides give what `NOT IN` does. False if that is no row at all.
pub fn prepare(join: &HashJoinExec, [left, right]: [(&mut Side, &[Part]); 2]) -> bool {
    let ((tested, _), (_, set)) = match join.join_type {
        JoinType::LeftAnti => (left, right),
        _ => (right, left),
    };
    tested.skips_null_keys = set.iter().any(|part| part.size.rows > 0);
    !set.iter().any(|part| part.has_null_keys)
}
