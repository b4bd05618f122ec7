use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use warper_core::TableId;
use warper_exec::{DistancePredicate, Operand};
use warper_vector::VectorColumn;

use crate::tables::Tables;

/// The table columns between which `plan` computes a distance, other than in a join's condition.
pub(crate) fn ranked_columns(plan: &LogicalPlan, tables: &Tables) -> Result<Vec<VectorColumn>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        if let [input] = node.inputs()[..] {
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    found.extend(ends(part, input, tables).into_iter().flatten());
                    Ok(TreeNodeRecursion::Continue)
                })
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn ends(call: &Expr, input: &LogicalPlan, tables: &Tables) -> Option<Vec<VectorColumn>> {
    let (Expr::ScalarFunction(_), schema) = (call, input.schema()) else {
        return None;
    };
    let position = |column: &Column| {
        let at = schema.maybe_index_of_column(column)?;
        Some((at, schema.field(at).data_type().clone()))
    };
    // `DistancePredicate` parses only comparisons, so make one. This leaves out the inner product,
    // which cannot be pruned.
    let distance = DistancePredicate::of_logical(&call.clone().lt_eq(lit(0.0)), &position)?;
    let [Operand::Column(a, _), Operand::Column(b, _)] = distance.operands else {
        return None;
    };
    let stored = [a, b].into_iter().filter_map(|at| {
        let (table, column) = stored_column(input, at, tables)?;
        Some(VectorColumn {
            table,
            column,
            metric: distance.metric,
        })
    });
    Some(stored.collect())
}

/// Follows the column at position `at` of `node` down to its table. Gives the table and the
/// column's position there, or `None` if the column is computed on the way.
fn stored_column(
    mut node: &LogicalPlan,
    mut at: usize,
    tables: &Tables,
) -> Option<(TableId, usize)> {
    loop {
        let column = match node {
            LogicalPlan::TableScan(scan) => {
                let table = tables.find(&source_as_provider(&scan.source).ok()?)?;
                return Some((
                    table.id.clone(),
                    scan.projection.as_ref().map_or(at, |read| read[at]),
                ));
            }
            LogicalPlan::SubqueryAlias(alias) => {
                Column::from(alias.input.schema().qualified_field(at))
            }
            LogicalPlan::Projection(projection) => {
                projection.expr[at].clone().unalias().try_as_col()?.clone()
            }
            _ => Column::from(node.schema().qualified_field(at)),
        };
        let mut inputs = node.inputs().into_iter();
        (node, at) = inputs
            .find_map(|input| Some((input, input.schema().maybe_index_of_column(&column)?)))?;
    }
}
