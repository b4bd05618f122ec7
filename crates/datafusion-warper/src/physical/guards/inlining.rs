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

/// The most times that a pushed filter may come to read columns for each time that it did.
const MAX_READS: usize = 4096;

/// Stops filters before they grow past that.
pub(crate) fn guard_inlining(plan: Plan) -> Result<Plan> {
    Ok(guarded(plan)?.0)
}

/// The node, and the reads that each of its columns stands for. Where one figure is given, it is
/// the most for any column.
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
