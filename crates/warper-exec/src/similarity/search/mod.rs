//! Searches of one table, by the distance from a constant.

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

/// `plan`, with SIMD kernels in its filters and below its top-k sorts on a distance from a constant.
///
/// The plan's own expressions still decide every row that the kernels cannot, so the result and
/// the errors stay the same.
pub fn with_kernel_searches(plan: Plan) -> Result<Plan> {
    rewrite(plan, &Wanted::default(), true, 0)
}

/// The same below its top-k sorts only, so that `plan` gets no expression of ours.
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
    // The rows that reach a grouping may be counted, and taken for all of them.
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

    /// The point, as an array of one row. A subquery's is known only once the plan runs.
    fn point(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        match &self.point {
            Operand::Literal(value) => value.to_array(),
            Operand::Subquery(subquery, _) => subquery.evaluate(batch)?.into_array(1),
            Operand::Column(..) => datafusion::common::internal_err!("a search needs a constant"),
        }
    }
}
