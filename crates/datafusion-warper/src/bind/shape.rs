use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, lit};
use warper_core::{Filter, Query, Value, fingerprint};

use super::filter::{conjoin, range};
use crate::tables::{Table, imaginary_id};

/// States `predicates` as filters on an imaginary table, so that the feedback model can learn their
/// selectivity. Predicates that differ only in their literals get the same table.
///
/// The imaginary table is forgotten when any of `tables` is. `context` tells apart predicates that
/// look alike. Strings are kept only as hashes.
pub(crate) fn as_imaginary_query<'a>(
    tables: &[&Table],
    context: u64,
    predicates: impl IntoIterator<Item = &'a Expr>,
) -> Option<Query> {
    let (mut shapes, mut filters) = (Vec::new(), Vec::new());
    for predicate in predicates {
        let compared = match predicate {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => (number(right))
                .and_then(|value| range(2 * position(&shapes, left)?, *op, value))
                .map(|range| (left.as_ref(), range)),
            _ => None,
        };
        let (expr, range) = compared.map_or((predicate, None), |(expr, range)| (expr, Some(range)));
        let (shape, literals) = split(expr)?;
        let at = position(&shapes, expr)?;
        if at == shapes.len() {
            shapes.push(shape);
        }
        let others = (!literals.is_empty()).then(|| Filter::In {
            column: 2 * at + 1,
            values: vec![Value::Int(fingerprint(&literals).into())],
        });
        (range.into_iter().chain(others)).for_each(|filter| conjoin(&mut filters, filter));
    }
    let hash = fingerprint(&(&tables.first()?.id, context, shapes));
    Some(Query::single(imaginary_id(tables, hash)?, filters))
}

/// Where the shape of `expr` is among `shapes`, or would be added.
fn position(shapes: &[u64], expr: &Expr) -> Option<usize> {
    let (shape, _) = split(expr)?;
    Some((shapes.iter().position(|known| *known == shape)).unwrap_or(shapes.len()))
}

/// Splits an expression into the hash of its form without literals, and the list of its literals.
fn split(expr: &Expr) -> Option<(u64, Vec<ScalarValue>)> {
    let mut literals = Vec::new();
    let shape = expr.clone().transform(|part| match part {
        Expr::Literal(value, _) => {
            literals.push(value);
            Ok(Transformed::yes(lit(ScalarValue::Null)))
        }
        other => Ok(Transformed::no(other)),
    });
    Some((fingerprint(&shape.ok()?.data), literals))
}

fn number(expr: &Expr) -> Option<Value> {
    let value = warper_scan::value_at(expr.as_literal()?.to_array().ok()?.as_ref(), 0)?;
    value.as_f64().map(|_| value)
}
