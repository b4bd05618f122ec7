use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::Expr;
use warper_core::{ColumnRef, DistanceFilter, DistanceJoin, Filter, Opaque, Residual};
use warper_exec::{DistancePredicate, Operand};

use super::{ExprFilter, number};

/// A numbered predicate as a bound on a distance, if it is one.
pub(crate) fn distance_in(expr: &Expr, fields: &[FieldRef]) -> Option<DistancePredicate> {
    DistancePredicate::of_logical(expr, &|column| {
        let at = number(column).ok()?;
        Some((at, fields.get(at)?.data_type().clone()))
    })
}

fn of_opaque<C>(opaque: &Opaque<C>) -> Option<DistancePredicate> {
    let condition = ExprFilter::of(opaque)?;
    // Leave out a rounded distance. Its threshold is widened, and so passes too many rows to give a
    // count.
    distance_in(&condition.expr, &condition.fields).filter(|own| own.blur == 0.0)
}

/// Classifies a condition on one table as a distance search, or else leaves it opaque.
pub(super) fn filter(opaque: Opaque<usize>) -> Filter {
    let search = of_opaque(&opaque).and_then(
        |DistancePredicate {
             metric,
             operands,
             threshold,
             ..
         }| {
            let ([Operand::Column(at, _), Operand::Literal(point)]
            | [Operand::Literal(point), Operand::Column(at, _)]) = operands
            else {
                return None;
            };
            Some(DistanceFilter {
                column: opaque.columns[at],
                metric,
                point: warper_vector::point_at(&point.to_array().ok()?, 0, metric)?,
                threshold,
                exact: Some(opaque.clone()),
            })
        },
    );
    search.map_or(Filter::Opaque(opaque), Filter::Distance)
}

/// Classifies a condition on several tables as a distance join, or else leaves it opaque.
pub(super) fn residual(opaque: Opaque<ColumnRef>) -> Residual {
    match of_opaque(&opaque) {
        Some(DistancePredicate {
            metric,
            operands: [Operand::Column(left, _), Operand::Column(right, _)],
            threshold,
            ..
        }) => {
            let (left, right) = (opaque.columns[left], opaque.columns[right]);
            Residual::Distance(DistanceJoin {
                left,
                right,
                metric,
                threshold,
                exact: Some(opaque),
            })
        }
        _ => Residual::Opaque(opaque),
    }
}
