//! DataFusion pushes a filter through a projection by putting each column's expression in its
//! place. In a chain of projections that each read a column twice, the filter doubles at every
//! step. Another side or order can send a join's filter down such a chain.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPhase;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::operator::{Plan, Wrapper};

/// The most column references that one column reference of a filter may expand to.
const MAX_READS: usize = 4096;

/// Adds a barrier to filter pushdown above each projection where a filter could grow past
/// `MAX_READS`.
pub(crate) fn guard_inlining(plan: Plan) -> Result<Plan> {
    Ok(guarded(plan)?.0)
}

/// Gives the guarded node, and for each of its columns the number of column references that it
/// expands to. A list of one number holds the maximum over all columns.
#[recursive::recursive]
fn guarded(node: Plan) -> Result<(Plan, Vec<usize>)> {
    let inputs = node.children().into_iter().cloned().map(guarded);
    let (inputs, below): (Vec<_>, Vec<Vec<_>>) = inputs.collect::<Result<_>>()?;
    let node = replace_children_if_necessary(node, inputs)?;
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else {
        let most = below.into_iter().flatten().max();
        return Ok((node, vec![most.unwrap_or(1)]));
    };
    let columns = projection.expr().iter();
    let reads = Vec::from_iter(columns.map(|column| reads_of(&column.expr, &below[0])));
    if reads.iter().any(|&reads| reads > MAX_READS) {
        return Ok((FilterBarrier.around(Arc::clone(&node))?, vec![1]));
    }
    Ok((node, reads))
}

#[recursive::recursive]
fn reads_of(expr: &PhysicalExprRef, input: &[usize]) -> usize {
    match expr.downcast_ref::<Column>() {
        Some(column) => input
            .get(column.index())
            .or(input.first())
            .copied()
            .unwrap_or(1),
        None => (expr
            .children()
            .into_iter()
            .map(|part| reads_of(part, input)))
        .sum(),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct FilterBarrier;

impl Wrapper for FilterBarrier {
    const NAME: &'static str = "FilterBarrierExec";

    fn passes_filters(&self, _: FilterPushdownPhase) -> bool {
        false
    }
}
