use datafusion::arrow::array::RecordBatch;
use datafusion::common::JoinSide;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::AsOf;
use super::branches::Branch;
use crate::join::{Comparison, PairTest, position};
use crate::ranks::Ranks;

/// At most this many inequalities of each direction are considered for an index. Arbitrary.
const MAX_INEQUALITIES: usize = 4;

/// The parts of a join's filter that an index can serve, and the tests that remain.
#[derive(Debug)]
pub struct Condition {
    pub branches: Vec<Branch>,
    /// The inequalities of the form `build <= probe`, and those of the form `probe <= build`.
    inequalities: [Vec<Inequality>; 2],
    /// The filter's conjuncts, in their written order, since one may guard the next.
    tests: Vec<PairTest>,
    pub as_of: Option<AsOf>,
}

/// A summary of how a range join would look up its pairs.
#[derive(Clone, Copy, Debug)]
pub struct Lookups {
    /// How many searches the join makes for a probe row: one for each alternative of an `OR`.
    pub branches: usize,
    /// Whether the left input is bounded from above and from below.
    pub is_bounded: bool,
}

impl Lookups {
    /// Whether the range join's index uses more of the filter than a hash join could.
    pub fn beats_hashing(self) -> bool {
        self.is_bounded || self.branches > 1
    }
}

/// A choice of at most one inequality of each direction, as indexes into `Condition::inequalities`.
pub type Bounds = [Option<usize>; 2];

#[derive(Debug)]
struct Inequality {
    /// Which conjunct it is.
    position: usize,
    /// The build side's operand, and the probe side's.
    operands: [PhysicalExprRef; 2],
    is_strict: bool,
}

/// The operands of two inequalities, as an interval for each row. Two rows can satisfy both
/// inequalities only if their intervals meet: each one's start is at most the other's end.
pub struct Spans {
    /// The start and end of each row that has no NULL operand.
    pub rows: Vec<Option<[i64; 2]>>,
    /// Whether meeting intervals prove the inequalities, given that the other side's are exact too.
    pub are_exact: bool,
}

impl Spans {
    /// How many pairs of these and `others` meet.
    pub fn pairs_with(&self, others: &Self) -> usize {
        let meeting = |[start, end]: &[i64; 2]| {
            let others = others.rows.iter().flatten();
            others
                .filter(|other| other[0] <= *end && *start <= other[1])
                .count()
        };
        self.rows.iter().flatten().map(meeting).sum()
    }
}

impl Condition {
    pub fn of(filter: &JoinFilter, as_of: Option<AsOf>) -> Option<Self> {
        if is_volatile(filter.expression()) {
            return None;
        }
        let conjuncts = split_conjunction(filter.expression());
        let mut inequalities = [Vec::new(), Vec::new()];
        for (position, conjunct) in conjuncts.iter().enumerate() {
            let Some(comparison) = Comparison::of(conjunct, filter) else {
                continue;
            };
            let kind = match comparison.op {
                Operator::Lt | Operator::LtEq => &mut inequalities[0],
                Operator::Gt | Operator::GtEq => &mut inequalities[1],
                _ => continue,
            };
            if Ranks::supports(&comparison.data_type)
                && as_of.is_none_or(|as_of| bounds_order(&comparison, as_of))
                && kind.len() < MAX_INEQUALITIES
            {
                kind.push(Inequality {
                    position,
                    is_strict: matches!(comparison.op, Operator::Lt | Operator::Gt),
                    operands: comparison.operands,
                });
            }
        }
        let branches = Branch::all(&conjuncts, filter);
        let kinds = inequalities.iter().filter(|kind| !kind.is_empty()).count();
        let can_look_up = match as_of {
            Some(_) => kinds > 0 && branches.len() == 1,
            None => kinds == 2 || branches.iter().any(Branch::has_keys),
        };
        if !can_look_up {
            return None;
        }
        let tests = conjuncts
            .iter()
            .map(|&own| PairTest::new(&[own], filter).ok()?);
        Some(Self {
            tests: tests.collect::<Option<_>>()?,
            branches,
            inequalities,
            as_of,
        })
    }

    pub fn lookups(&self) -> Lookups {
        Lookups {
            branches: self.branches.len(),
            is_bounded: self.inequalities.iter().all(|kind| !kind.is_empty()),
        }
    }

    /// Every choice of an upper and a lower bound on the build side.
    pub fn bounds(&self) -> Vec<Bounds> {
        let [uppers, lowers] = self.inequalities.each_ref().map(|kind| match kind.len() {
            0 => vec![None],
            count => (0..count).map(Some).collect(),
        });
        let with_lowers = |&upper| lowers.iter().map(move |&lower| [upper, lower]);
        uppers.iter().flat_map(with_lowers).collect()
    }

    fn inequalities(&self, bounds: Bounds) -> [Option<&Inequality>; 2] {
        [0, 1].map(|kind| Some(&self.inequalities[kind][bounds[kind]?]))
    }

    pub fn spans(&self, bounds: Bounds, side: JoinSide, batch: &RecordBatch) -> Spans {
        let (rows, own) = (batch.num_rows(), position(side));
        let inequalities = self.inequalities(bounds);
        let [starting, ending] = [inequalities[own], inequalities[1 - own]];
        // Where an inequality is missing, a probe row's span is open at that end. A build row's
        // is then a point, so that the index is still in the order of the operand.
        let ranks = |first: Option<&Inequality>, second: Option<&Inequality>, unknown| {
            let used = if side == JoinSide::Left {
                first.or(second)
            } else {
                first
            };
            let Some(inequality) = used else {
                return Ranks::exactly(if second.is_some() { unknown } else { 0 }, rows);
            };
            let values = inequality.operands[own].evaluate(batch);
            let ranks = values.and_then(|values| Ranks::of(&values.into_array(rows)?, unknown));
            // The nested loop might never evaluate an operand on the row where it fails. So an
            // error rules out no pair here, and the join's filter decides.
            ranks.unwrap_or_else(|_| Ranks::unknown(unknown, rows))
        };
        let starts = ranks(starting, ending, i64::MIN);
        let ends = ranks(ending, starting, i64::MAX);
        let gap = i64::from(starting.is_some_and(|own| own.is_strict) && starts.are_exact);
        // The index returns the least starts first, so a descending order needs mirrored spans.
        let is_mirrored = self.as_of.is_some_and(|as_of| as_of.descending);
        let span = |(start, end): (Option<i64>, Option<i64>)| {
            let (start, end) = (start? + gap, end?);
            Some(if is_mirrored {
                [!end, !start]
            } else {
                [start, end]
            })
        };
        Spans {
            are_exact: starts.are_exact && ends.are_exact,
            rows: starts
                .values
                .into_iter()
                .zip(ends.values)
                .map(span)
                .collect(),
        }
    }

    /// The conjuncts that a pair must still pass, if it is known to satisfy the bounds `settled`.
    pub fn tests(&self, settled: Bounds) -> impl Iterator<Item = &PairTest> {
        let settled = self.inequalities(settled).map(|own| Some(own?.position));
        let tests = self.tests.iter().enumerate();
        tests.filter_map(move |(at, test)| (!settled.contains(&Some(at))).then_some(test))
    }
}

/// Whether the build side's operand is the column that `as_of` orders by. NULLs never pass such an
/// inequality, so their place in the order does not matter. Floats are excluded because NaN can
/// pass.
fn bounds_order(inequality: &Comparison, as_of: AsOf) -> bool {
    let column = inequality.operands[0].downcast_ref::<Column>();
    column.is_some_and(|column| column.index() == as_of.column)
        && !inequality.data_type.is_floating()
}
