use datafusion::common::JoinSide;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use serde::{Deserialize, Serialize};
use warper_core::Metric;
use warper_vector::{Nulls, Pair};

use super::DistancePredicate;
use super::predicate::measured_columns;
use crate::Wanted;
use crate::join::Output;

/// Tells a join that only the nearest pairs of each row of one side are used.
///
/// The join then gives a superset of those pairs and of all that may tie with them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nearest {
    /// The side whose rows look for their neighbours.
    #[serde(with = "Side")]
    pub side: JoinSide,
    /// How many neighbours each row needs.
    pub count: usize,
    /// The distance.
    pub metric: Metric,
    /// The estimated distance of a row's farthest wanted neighbour. A pruned join searches that far
    /// first, and farther only for the rows that need it. So a wrong guess costs only time.
    pub expected_distance: Option<f64>,
    /// The measured column of the left input, and of the right.
    pub(super) columns: [usize; 2],
    pub(super) nulls: Nulls,
    /// How much farther a pair may be, and still tie with another.
    pub(super) blur: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JoinSide")]
enum Side {
    Left,
    Right,
    None,
}

impl Nearest {
    /// Returns a `Nearest` if `wanted` uses only the nearest pairs of each row of `side` of `join`.
    pub fn of(join: &NestedLoopJoinExec, wanted: &Wanted, side: JoinSide) -> Option<Self> {
        let ranking = wanted.ranking()?;
        let (distance, nulls) = DistancePredicate::of_order(&ranking.order, &join.schema())?;
        let output = Output::of(join);
        output
            .needs_only_first_pairs(ranking, side)
            .then_some(Self {
                side,
                count: ranking.count,
                metric: distance.metric,
                expected_distance: None,
                columns: measured_columns(&distance, &output.columns)?,
                nulls,
                blur: distance.blur,
            })
    }

    /// The same, for the join with its sides swapped.
    pub fn swapped(self) -> Self {
        Self {
            side: self.side.negate(),
            columns: [self.columns[1], self.columns[0]],
            ..self
        }
    }

    /// The most pairs that are held for one row, on average.
    pub(super) fn pairs_per_row(&self) -> usize {
        2 * self.count
    }

    /// The memory that one row's search takes.
    pub(super) fn bytes_per_row(&self) -> usize {
        self.count * size_of::<f32>() + self.pairs_per_row() * size_of::<Pair>()
    }
}
