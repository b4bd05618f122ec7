use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinSide, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use warper_core::Metric;

use super::predicate::measured_columns;
use super::{DistancePredicate, Nearest};
use crate::join::{Comparison, Hashes, Key, Output, PairTest, hash_keys, position};

/// What a join on a distance matches and outputs.
#[derive(Debug)]
pub struct Condition {
    pub metric: Metric,
    /// Infinite if only `nearest` bounds the distance.
    pub threshold: f64,
    pub nearest: Option<Nearest>,
    /// The columns that the distance is measured between: the left input's, then the right's.
    columns: [usize; 2],
    pub keys: Vec<Key>,
    /// Tests that the keys are equal. It runs first, because a hash join would never evaluate the
    /// rest of the filter on pairs whose keys differ.
    pub same_keys: Option<PairTest>,
    /// `whole` is the filter without the keys. `rest` also omits the bound on the distance, unless
    /// the query rounds the distance.
    pub whole: Option<PairTest>,
    pub rest: Option<PairTest>,
    pub output: Output,
}

impl Condition {
    pub fn of(join: &NestedLoopJoinExec, nearest: Option<Nearest>) -> Option<Self> {
        let filter = join.filter();
        if filter.is_some_and(|filter| is_volatile(filter.expression()))
            || join.properties().boundedness.is_unbounded()
        {
            return None;
        }
        let conjuncts = filter.map_or(Vec::new(), |f| split_conjunction(f.expression()));
        let key = |conjunct: &&PhysicalExprRef| {
            Key::of(Comparison::of(conjunct, filter?)?).filter(Key::compares_columns)
        };
        let (keys, whole): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(|c| key(c).is_some());

        let ordered = nearest.map(|nearest| (nearest.metric, nearest.columns));
        let bound = whole.iter().enumerate().find_map(|(at, conjunct)| {
            let bound = DistancePredicate::of_physical(conjunct, filter?.schema())?;
            let measured = (
                bound.metric,
                measured_columns(&bound, filter?.column_indices())?,
            );
            (ordered.is_none_or(|ordered| ordered == measured)).then_some((at, measured, bound))
        });
        let (metric, columns) = ordered.or(bound.as_ref().map(|(_, measured, _)| *measured))?;
        let mut rest = whole.clone();
        let threshold = bound.map_or(f64::INFINITY, |(at, _, bound)| {
            if bound.blur == 0.0 {
                rest.remove(at);
            }
            bound.threshold
        });
        let test = |conjuncts: &[_]| {
            filter
                .map_or(Ok(None), |f| PairTest::new(conjuncts, f))
                .ok()
        };
        Some(Self {
            metric,
            threshold,
            nearest,
            columns,
            same_keys: test(&keys)?,
            keys: keys.iter().filter_map(key).collect(),
            whole: test(&whole)?,
            rest: test(&rest)?,
            output: Output::of(join),
        })
    }

    /// The measured column of one input.
    pub fn column(&self, side: JoinSide) -> usize {
        self.columns[position(side)]
    }

    /// A hash of the keys of each row that can match, if the join has keys.
    pub fn hash_keys(&self, side: JoinSide, batch: &RecordBatch) -> Result<Option<Hashes>> {
        (!self.keys.is_empty())
            .then(|| hash_keys(&self.keys, side, batch))
            .transpose()
    }
}
