use datafusion::common::JoinSide;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use serde::{Deserialize, Serialize};

use crate::Wanted;
use crate::join::Output;

/// Tells a join that it need give only the first few matches of each right row, in the order of one
/// column, and those that tie with them. The rank or `max` above the join picks among these.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOf {
    /// How many matches of each right row are used.
    pub count: usize,
    /// The column of the left input that orders the matches.
    pub column: usize,
    /// Whether the greatest values come first.
    pub descending: bool,
}

impl AsOf {
    /// If `wanted` uses only the first matches of each row of one side of `join`, returns the
    /// `AsOf` for that, and the side that must become the join's left input.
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
