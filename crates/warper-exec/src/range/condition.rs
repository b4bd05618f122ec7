use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::{collect_columns, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::ranks::Ranks;

/// A filter that bounds the build side from above and from below by the probe side.
#[derive(Debug)]
pub struct Condition {
    pub filter: JoinFilter,
    /// Those that say `build <= probe`, and those that say `probe <= build`.
    inequalities: [Vec<Inequality>; 2],
}

/// One inequality of each kind, by position.
pub type Bounds = [usize; 2];

/// Of each kind, the first so many inequalities may be looked up. Arbitrary.
const MAX_INEQUALITIES: usize = 4;

/// A conjunct `lesser <= greater` or `lesser < greater`. Each operand is on its own input's columns.
#[derive(Debug)]
struct Inequality {
    position: usize,
    lesser: PhysicalExprRef,
    greater: PhysicalExprRef,
    lesser_side: JoinSide,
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
    pub fn of(filter: &JoinFilter) -> Option<Self> {
        let conjuncts = split_conjunction(filter.expression());
        let find = |side| {
            let all = conjuncts.iter().enumerate();
            all.filter_map(|(at, conjunct)| Inequality::of(at, conjunct, filter))
                .filter(|inequality| inequality.lesser_side == side)
                .take(MAX_INEQUALITIES)
                .collect::<Vec<_>>()
        };
        let inequalities = [JoinSide::Left, JoinSide::Right].map(find);
        let is_bounded = inequalities.iter().all(|kind| !kind.is_empty());
        (is_bounded && !is_volatile(filter.expression())).then(|| Self {
            filter: filter.clone(),
            inequalities,
        })
    }

    /// Every way to bound the build side.
    pub fn bounds(&self) -> impl Iterator<Item = Bounds> + use<> {
        let [uppers, lowers] = self.inequalities.each_ref().map(Vec::len);
        (0..uppers).flat_map(move |upper| (0..lowers).map(move |lower| [upper, lower]))
    }

    fn inequalities(&self, bounds: Bounds) -> [&Inequality; 2] {
        [0, 1].map(|kind| &self.inequalities[kind][bounds[kind]])
    }

    pub fn spans(&self, bounds: Bounds, side: JoinSide, batch: &RecordBatch) -> Spans {
        let (rows, inequalities) = (batch.num_rows(), self.inequalities(bounds));
        // The nested loop may never evaluate an operand on the row where it fails. So nothing is
        // ruled out here, and the filter decides.
        let ranks = |operand: &PhysicalExprRef, unknown| {
            let ranks = || Ranks::of(&operand.evaluate(batch)?.into_array(rows)?, unknown);
            ranks().unwrap_or_else(|_| Ranks::all(unknown, rows))
        };
        let own = usize::from(side == JoinSide::Right);
        let starts = ranks(&inequalities[own].lesser, i64::MIN);
        let ends = ranks(&inequalities[1 - own].greater, i64::MAX);
        let gap = i64::from(inequalities[own].is_strict && starts.are_exact);
        let spans = starts.values.into_iter().zip(ends.values);
        Spans {
            rows: spans
                .map(|(start, end)| Some([start? + gap, end?]))
                .collect(),
            are_exact: starts.are_exact && ends.are_exact,
        }
    }

    /// The conjuncts that rows whose spans meet must still pass, in their written order.
    pub fn tests(&self, bounds: Bounds, spans_are_exact: bool) -> Vec<PhysicalExprRef> {
        let looked_up = self
            .inequalities(bounds)
            .map(|inequality| inequality.position);
        let is_settled = |at| spans_are_exact && looked_up.contains(&at);
        let conjuncts = split_conjunction(self.filter.expression()).into_iter();
        let open = conjuncts.enumerate().filter(|&(at, _)| !is_settled(at));
        open.map(|(_, conjunct)| Arc::clone(conjunct)).collect()
    }
}

impl Inequality {
    fn of(position: usize, conjunct: &PhysicalExprRef, filter: &JoinFilter) -> Option<Self> {
        let binary = conjunct.downcast_ref::<BinaryExpr>()?;
        let operands = match binary.op() {
            Operator::Lt | Operator::LtEq => [binary.left(), binary.right()],
            Operator::Gt | Operator::GtEq => [binary.right(), binary.left()],
            _ => return None,
        };
        let [data_type, other_type] = operands.map(|e| e.data_type(filter.schema()).ok());
        let (lesser_side, lesser) = on_one_input(operands[0], filter)?;
        let (greater_side, greater) = on_one_input(operands[1], filter)?;
        let is_ranked = data_type == other_type && Ranks::supports(&data_type?);
        (is_ranked && lesser_side != greater_side).then_some(Self {
            position,
            lesser,
            greater,
            lesser_side,
            is_strict: matches!(binary.op(), Operator::Lt | Operator::Gt),
        })
    }
}

/// The input that a part of `filter` reads, if it is one, and that part on the input's columns.
fn on_one_input(
    expr: &PhysicalExprRef,
    filter: &JoinFilter,
) -> Option<(JoinSide, PhysicalExprRef)> {
    let sources = filter.column_indices();
    let columns = collect_columns(expr);
    let mut sides = columns.iter().map(|c| Some(sources.get(c.index())?.side));
    let side = sides.next()??;
    if sides.any(|other| other != Some(side)) {
        return None;
    }
    let moved = Arc::clone(expr).transform_up(|part| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(Arc::new(Column::new(
                column.name(),
                sources[column.index()].index,
            )) as _),
            None => Transformed::no(part),
        })
    });
    Some((side, moved.ok()?.data))
}
