use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use warper_core::Metric;

use super::pairs::PairTest;
use super::{DistancePredicate, Nearest, Operand};

/// What a join on a distance matches and outputs.
#[derive(Debug)]
pub struct Condition {
    pub metric: Metric,
    /// Infinite if only `nearest` bounds the distance.
    pub threshold: f64,
    pub nearest: Option<Nearest>,
    pub join_type: JoinType,
    /// The measured column of the left input, and of the right.
    columns: [usize; 2],
    pub keys: Vec<Key>,
    /// It comes first, since a hash join tests nothing else on other pairs.
    pub same_keys: Option<PairTest>,
    /// The filter without the keys, and without the threshold too.
    pub whole: Option<PairTest>,
    pub rest: Option<PairTest>,
    pub schema: SchemaRef,
    pub outputs: Vec<ColumnIndex>,
}

/// An equality of a left and a right column.
#[derive(Debug)]
pub struct Key {
    columns: [usize; 2],
    nulls_match: bool,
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
        let key = |conjunct: &&PhysicalExprRef| Key::of(conjunct, filter?);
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
            rest.remove(at);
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
            join_type: *join.join_type(),
            columns,
            same_keys: test(&keys)?,
            keys: keys.iter().filter_map(key).collect(),
            whole: test(&whole)?,
            rest: test(&rest)?,
            schema: join.schema(),
            outputs: outputs_of(join),
        })
    }

    /// The measured column of one input.
    pub fn column(&self, side: JoinSide) -> usize {
        self.columns[position(side)]
    }

    /// Whether the join gives its pairs, and not only the rows of one side.
    pub fn gives_pairs(&self) -> bool {
        use JoinType::*;
        matches!(self.join_type, Inner | Left | Right | Full)
    }

    /// Whether the join must know which rows of `side` have a match.
    pub fn marks(&self, side: JoinSide) -> bool {
        use JoinType::*;
        let as_left = match side {
            JoinSide::Left => self.join_type,
            _ => self.join_type.swap(),
        };
        matches!(as_left, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }

    /// A hash of the keys of each row that can match, if the join has keys.
    pub fn hash_keys(
        &self,
        side: JoinSide,
        batch: &RecordBatch,
    ) -> Result<Option<Vec<Option<u64>>>> {
        if self.keys.is_empty() {
            return Ok(None);
        }
        let column = |key: &Key| batch.column(key.columns[position(side)]);
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(
            self.keys.iter().map(column),
            &RandomState::default(),
            &mut hashes,
        )?;
        let mut hashes = Vec::from_iter(hashes.into_iter().map(Some));
        let strict = self.keys.iter().filter(|key| !key.nulls_match);
        for valid in strict.filter_map(|key| column(key).logical_nulls()) {
            (!valid.inner())
                .set_indices()
                .for_each(|row| hashes[row] = None);
        }
        Ok(Some(hashes))
    }
}

impl Key {
    fn of(conjunct: &PhysicalExprRef, filter: &JoinFilter) -> Option<Self> {
        let equality = conjunct.downcast_ref::<BinaryExpr>()?;
        let nulls_match = match equality.op() {
            Operator::Eq => false,
            Operator::IsNotDistinctFrom => true,
            _ => return None,
        };
        let at = |end: &PhysicalExprRef| Some(end.downcast_ref::<Column>()?.index());
        let ends = [at(equality.left())?, at(equality.right())?];
        let [a, b] = ends.map(|at| filter.schema().field(at).data_type());
        (a == b && hashes_as_it_compares(a)).then_some(Self {
            columns: one_of_each_side(ends, filter.column_indices())?,
            nulls_match,
        })
    }
}

fn hashes_as_it_compares(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => hashes_as_it_compares(values),
        DataType::Null | DataType::RunEndEncoded(..) => false,
        other => !other.is_floating() && !other.is_nested(),
    }
}

fn position(side: JoinSide) -> usize {
    usize::from(side == JoinSide::Right)
}

/// The left input's column and the right's, if `distance` is between one of each of `columns`.
pub fn measured_columns(
    distance: &DistancePredicate,
    columns: &[ColumnIndex],
) -> Option<[usize; 2]> {
    let [Operand::Column(a, _), Operand::Column(b, _)] = distance.operands else {
        return None;
    };
    one_of_each_side([a, b], columns)
}

fn one_of_each_side(ends: [usize; 2], columns: &[ColumnIndex]) -> Option<[usize; 2]> {
    let mut ends = ends.map(|at| &columns[at]);
    ends.sort_by_key(|end| position(end.side));
    (ends.map(|end| end.side) == [JoinSide::Left, JoinSide::Right])
        .then(|| ends.map(|end| end.index))
}

/// Where each of a join's columns comes from.
pub fn outputs_of(join: &NestedLoopJoinExec) -> Vec<ColumnIndex> {
    let (_, all) = build_join_schema(
        &join.left().schema(),
        &join.right().schema(),
        join.join_type(),
    );
    match join.projection() {
        Some(projection) => projection.iter().map(|&at| all[at].clone()).collect(),
        None => all,
    }
}
