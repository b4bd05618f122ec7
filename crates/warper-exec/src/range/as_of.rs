use datafusion::common::JoinSide;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use serde::{Deserialize, Serialize};

use crate::Wanted;
use crate::join::Output;

/// Of each right row's partners, a join need give only the first few in the order of one column,
/// and those that tie with them. The rank or the `max` above it then picks among those.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOf {
    /// How many.
    pub count: usize,
    /// The column of the left input.
    pub column: usize,
    /// Whether the greatest values come first.
    pub descending: bool,
}

impl AsOf {
    /// What `wanted` leaves of the pairs of `join`, and the side that must be its left for that.
    pub fn of(join: &NestedLoopJoinExec, wanted: &Wanted) -> Option<(Self, JoinSide)> {
        let (ranking, output) = (wanted.ranking()?, Output::of(join));
        let ordered = &output.columns[ranking.order.expr.downcast_ref::<Column>()?.index()];
        let as_of = Self {
            count: ranking.count,
            column: ordered.index,
            descending: ranking.order.options.descending,
        };
        (output.needs_only_first_pairs(ranking, ordered.side.negate()))
            .then_some((as_of, ordered.side))
    }
}
