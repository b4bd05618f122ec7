//! Finds the nodes of which only the first rows in some order are used.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};

/// The largest number of first rows per group that is worth picking out, since each takes memory.
/// Arbitrary.
const MAX_COUNT: usize = 10_000;

/// Which of a node's rows the plan above it uses.
///
/// The node may leave out any others, because the nodes that pick the rows stay in the plan.
#[derive(Clone, Debug, Default)]
pub struct Wanted(Rows);

#[derive(Clone, Debug, Default)]
enum Rows {
    #[default]
    All,
    /// Only the rows in which each listed column is at most its bound, as in `rank <= 3`. Each pair
    /// is a column's index and its bound.
    AtMost(Vec<(usize, usize)>),
    First(Ranking),
}

/// The first rows of each group, and all that tie with them.
#[derive(Clone, Debug)]
pub struct Ranking {
    pub count: usize,
    pub order: PhysicalSortExpr,
    pub groups: Vec<PhysicalExprRef>,
}

impl Wanted {
    /// Which rows of the inputs of `node` are used, given that `self` describes its output.
    pub fn of_inputs(&self, node: &dyn ExecutionPlan) -> Self {
        let rows = if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            self.below_projection(projection)
        } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
            let bounds = split_conjunction(filter.predicate()).into_iter();
            Some(Rows::AtMost(bounds.filter_map(upper_bound).collect()))
        } else if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() {
            self.below_window(window).map(Rows::First)
        } else if let Some(grouping) = node.downcast_ref::<AggregateExec>() {
            below_grouping(grouping).map(Rows::First)
        } else {
            node.downcast_ref().and_then(below_sort).map(Rows::First)
        };
        Self(rows.unwrap_or_default())
    }

    /// Whether only the first rows in some order are used.
    pub fn is_ranking(&self) -> bool {
        self.ranking().is_some()
    }

    /// How many rows of each group are used, if only the first ones are.
    pub fn count(&self) -> Option<usize> {
        Some(self.ranking()?.count)
    }

    /// The sort key that picks the first rows, if only those are used.
    pub fn order(&self) -> Option<&PhysicalExprRef> {
        Some(&self.ranking()?.order.expr)
    }

    pub(crate) fn ranking(&self) -> Option<&Ranking> {
        match &self.0 {
            Rows::First(ranking) if (1..=MAX_COUNT).contains(&ranking.count) => Some(ranking),
            _ => None,
        }
    }

    fn below_projection(&self, projection: &ProjectionExec) -> Option<Rows> {
        let below = |expr: &PhysicalExprRef| projection.projection_expr().unproject_expr(expr).ok();
        Some(match &self.0 {
            Rows::All => Rows::All,
            Rows::AtMost(bounds) => {
                let bounds = bounds.iter().filter_map(|&(column, most)| {
                    let column = projection.expr()[column].expr.downcast_ref::<Column>()?;
                    Some((column.index(), most))
                });
                Rows::AtMost(bounds.collect())
            }
            Rows::First(ranking) => Rows::First(Ranking {
                count: ranking.count,
                order: PhysicalSortExpr::new(below(&ranking.order.expr)?, ranking.order.options),
                groups: ranking.groups.iter().map(below).collect::<Option<_>>()?,
            }),
        })
    }

    /// A SQL rank depends only on earlier rows, so dropping later rows leaves the first ranks
    /// alone.
    fn below_window(&self, window: &BoundedWindowAggExec) -> Option<Ranking> {
        let (Rows::AtMost(bounds), functions) = (&self.0, window.window_expr()) else {
            return None;
        };
        let (groups, order) = (
            functions[0].partition_by(),
            functions[0].order_by().first()?,
        );
        let mut counts = Vec::new();
        for (column, function) in (window.input().schema().fields().len()..).zip(functions) {
            if function.partition_by() != groups || function.order_by().first() != Some(order) {
                return None;
            }
            let skips_ranks = skips_ranks(function)?;
            let own = bounds.iter().filter(|(bounded, _)| *bounded == column);
            counts.extend(
                own.map(|&(_, most)| most)
                    .filter(|&most| skips_ranks || most == 1),
            );
        }
        Some(Ranking {
            count: counts.into_iter().min()?,
            order: order.clone(),
            groups: groups.to_vec(),
        })
    }
}

/// If `test` bounds a column from above by an integer, the column and its largest passing value.
fn upper_bound(test: &PhysicalExprRef) -> Option<(usize, usize)> {
    let test = test.downcast_ref::<BinaryExpr>()?;
    let (column, op, bound) = match test.right().is::<Literal>() {
        true => (test.left(), *test.op(), test.right()),
        false => (test.right(), test.op().swap()?, test.left()),
    };
    let ScalarValue::UInt64(Some(bound)) = *bound.downcast_ref::<Literal>()?.value() else {
        return None;
    };
    let most = match op {
        Operator::LtEq | Operator::Eq => bound,
        Operator::Lt => bound.checked_sub(1)?,
        _ => return None,
    };
    Some((
        column.downcast_ref::<Column>()?.index(),
        most.try_into().ok()?,
    ))
}

/// Whether `function` counts all earlier rows, as `row_number` and `rank` do, and not only their
/// distinct values, as `dense_rank` does. `None` for any other function.
fn skips_ranks(function: &Arc<dyn WindowExpr>) -> Option<bool> {
    let function = function.as_any().downcast_ref::<StandardWindowExpr>()?;
    let function = function.get_standard_func_expr().as_any();
    let function = function.downcast_ref::<WindowUDFExpr>()?.fun();
    let skips = *function == row_number_udwf() || *function == rank_udwf();
    (skips || *function == dense_rank_udwf()).then_some(skips)
}

fn below_sort(sort: &SortExec) -> Option<Ranking> {
    Some(Ranking {
        count: sort.fetch()?,
        order: sort.expr().first().clone(),
        groups: Vec::new(),
    })
}

/// `min`, `max` and `first_value` each use only a group's first row in some order. `DISTINCT ON` is
/// planned as `first_value`.
fn below_grouping(grouping: &AggregateExec) -> Option<Ranking> {
    let is_plain = grouping.mode().input_mode() == AggregateInputMode::Raw
        && grouping.group_expr().is_single()
        && grouping.filter_expr().iter().all(Option::is_none);
    let groups = grouping.group_expr().input_exprs();
    let order_of = |call: &Arc<AggregateFunctionExpr>| {
        let function = call.fun();
        if *function == *first_value_udaf() && !call.ignore_nulls() {
            let mut keys = call.order_bys().iter();
            return keys.find(|key| !groups.contains(&key.expr)).cloned();
        }
        let descending = *function == *max_udaf();
        let is_extreme = descending || *function == *min_udaf();
        let options = SortOptions::new(descending, false);
        is_extreme.then(|| PhysicalSortExpr::new(call.expressions().remove(0), options))
    };
    let mut orders = grouping.aggr_expr().iter().map(order_of);
    let order = orders.next()??;
    (is_plain && orders.all(|other| other.as_ref() == Some(&order))).then(|| Ranking {
        count: 1,
        order,
        groups: groups.clone(),
    })
}
