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

/// Of each kind, the first so many inequalities may be looked up. Arbitrary.
const MAX_INEQUALITIES: usize = 4;

/// What a join's filter lets pairs be looked up by.
#[derive(Debug)]
pub struct Condition {
    pub branches: Vec<Branch>,
    /// Those that say `build <= probe`, and those that say `probe <= build`.
    inequalities: [Vec<Inequality>; 2],
    /// The filter's conjuncts, in their written order, since one may guard the next.
    tests: Vec<PairTest>,
    pub as_of: Option<AsOf>,
}

/// What a range join would look its pairs up by.
#[derive(Clone, Copy, Debug)]
pub struct Lookups {
    /// How many searches it makes for a row: one for each alternative of an `OR`.
    pub branches: usize,
    /// Whether the left input is bounded from above and from below.
    pub is_bounded: bool,
}

impl Lookups {
    /// Whether it uses more of the filter than a hash join could.
    pub fn beats_hashing(self) -> bool {
        self.is_bounded || self.branches > 1
    }
}

/// At most one inequality of each kind, by position.
pub type Bounds = [Option<usize>; 2];

#[derive(Debug)]
struct Inequality {
    /// Which conjunct it is.
    position: usize,
    /// The build side's operand, and the probe side's.
    operands: [PhysicalExprRef; 2],
    is_strict: bool,
}

/// Two rows satisfy both inequalities only if each one's start is at most the other's end.
pub struct Spans {
    /// The start and end of each row that has no NULL operand.
    pub rows: Vec<Option<[i64; 2]>>,
    /// Whether that is also enough, if the other side's are exact too.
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

    /// Every way to bound the build side.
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
            // The nested loop may never evaluate an operand on the row where it fails. So nothing
            // is ruled out here, and the filter decides.
            ranks.unwrap_or_else(|_| Ranks::unknown(unknown, rows))
        };
        let starts = ranks(starting, ending, i64::MIN);
        let ends = ranks(ending, starting, i64::MAX);
        let gap = i64::from(starting.is_some_and(|own| own.is_strict) && starts.are_exact);
        // The index gives the least starts first, so the greatest values must become those.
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

    /// The conjuncts that a pair must still pass, if it is known to be within `settled`.
    pub fn tests(&self, settled: Bounds) -> impl Iterator<Item = &PairTest> {
        let settled = self.inequalities(settled).map(|own| Some(own?.position));
        let tests = self.tests.iter().enumerate();
        tests.filter_map(move |(at, test)| (!settled.contains(&Some(at))).then_some(test))
    }
}

/// Whether the build side's operand is the column that `as_of` orders by. No NULL passes such an
/// inequality, and so none needs a place in the order. A NaN would.
fn bounds_order(inequality: &Comparison, as_of: AsOf) -> bool {
    let column = inequality.operands[0].downcast_ref::<Column>();
    column.is_some_and(|column| column.index() == as_of.column)
        && !inequality.data_type.is_floating()
}
