//! Searches of one table, by the distance from a constant.
//!
//! `within` speeds up a filter on a distance, and `nearest_rows` a top-k sort by one. This file
//! puts both into a plan.

mod nearest_rows;
mod within;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use warper_core::Metric;

pub use self::nearest_rows::NearestRowsExec;
pub use self::within::WithinExpr;
use self::within::with_kernels;
use super::{DistancePredicate, Operand};
use crate::Wanted;

type Plan = Arc<dyn ExecutionPlan>;

/// Adds SIMD kernels to the filters and top-k sorts of `plan` that use a distance from a constant.
///
/// The plan's own expressions still decide every row that the kernels cannot, so the result and the
/// errors stay the same.
pub fn with_kernel_searches(plan: Plan) -> Result<Plan> {
    rewrite(plan, &Wanted::default(), true, 0)
}

/// Like [`with_kernel_searches`], but only for top-k sorts, so that `plan` gets none of Warper's
/// own physical expressions.
pub fn with_nearest_rows(plan: Plan) -> Result<Plan> {
    rewrite(plan, &Wanted::default(), false, 0)
}

/// Nodes deeper than this are left as they are, so that the stack cannot overflow.
const MAX_DEPTH: usize = 256;

fn rewrite(node: Plan, wanted: &Wanted, in_filters: bool, depth: usize) -> Result<Plan> {
    if depth > MAX_DEPTH {
        return Ok(node);
    }
    let nearest = NearestRowsExec::asked(wanted, &node);
    // No rows are dropped below a grouping, because its input may be counted, and the reduced count
    // would be mistaken for the full one.
    let below = match nearest.is_some() || node.is::<AggregateExec>() {
        true => Wanted::default(),
        false => wanted.of_inputs(node.as_ref()),
    };
    let inputs = node.children().into_iter();
    let inputs = inputs.map(|input| rewrite(Arc::clone(input), &below, in_filters, depth + 1));
    let inputs = inputs.collect::<Result<_>>()?;
    let mut node = replace_children_if_necessary(node, inputs)?;
    if in_filters
        && let Some(filter) = node.downcast_ref::<FilterExec>()
        && let Some(predicate) = with_kernels(filter.predicate(), &filter.input().schema())?
    {
        node = Arc::new(
            FilterExecBuilder::from(filter)
                .with_predicate(predicate)
                .build()?,
        );
    }
    Ok(match nearest {
        Some(asked) => Arc::new(NearestRowsExec::new(node, asked)),
        None => node,
    })
}

/// The distance from a constant to a column.
#[derive(Clone, Debug)]
struct FromPoint {
    metric: Metric,
    column: usize,
    point: Operand,
}

impl FromPoint {
    fn of(distance: &DistancePredicate) -> Option<Self> {
        let (column, point) = match &distance.operands {
            [Operand::Column(..), Operand::Column(..)] => return None,
            [Operand::Column(column, _), point] | [point, Operand::Column(column, _)] => {
                (column, point)
            }
            _ => return None,
        };
        Some(Self {
            metric: distance.metric,
            column: *column,
            point: point.clone(),
        })
    }

    /// The point, as an array of one row. A subquery's value is known only once the plan runs.
    fn point(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        match &self.point {
            Operand::Literal(value) => value.to_array(),
            Operand::Subquery(subquery, _) => subquery.evaluate(batch)?.into_array(1),
            Operand::Column(..) => datafusion::common::internal_err!("a search needs a constant"),
        }
    }
}
