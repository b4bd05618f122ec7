use std::cmp::Ordering;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use warper_core::{Filter, Value};

use super::numbered::number;

/// A numbered predicate as a range or a set, if it is one.
pub(super) fn typed_filter(expr: &Expr, fields: &[FieldRef]) -> Option<Filter> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => comparison(left, *op, right, fields)
            .or_else(|| comparison(right, op.swap()?, left, fields)),
        Expr::InList(list) if !list.negated => {
            let column = plain_column(&list.expr, fields)?;
            let values = list.list.iter().map(|item| literal(item, &fields[column]));
            let mut values: Vec<_> = values.collect::<Option<_>>()?;
            values.sort_unstable();
            values.dedup();
            Some(Filter::In { column, values })
        }
        _ => None,
    }
}

fn comparison(left: &Expr, op: Operator, right: &Expr, fields: &[FieldRef]) -> Option<Filter> {
    let column = plain_column(left, fields)?;
    range(column, op, literal(right, &fields[column])?)
}

pub(super) fn range(column: usize, op: Operator, value: Value) -> Option<Filter> {
    let (low, high) = match op {
        Operator::Eq => (Included(value.clone()), Included(value)),
        Operator::Lt => (Unbounded, Excluded(value)),
        Operator::LtEq => (Unbounded, Included(value)),
        Operator::Gt => (Excluded(value), Unbounded),
        Operator::GtEq => (Included(value), Unbounded),
        _ => return None,
    };
    Some(Filter::Range { column, low, high })
}

/// The column under any casts that keep its stored values as they are.
pub(crate) fn plain_column(expr: &Expr, fields: &[FieldRef]) -> Option<usize> {
    match expr {
        Expr::Column(column) => number(column).ok(),
        Expr::Cast(cast) => {
            let column = plain_column(&cast.expr, fields)?;
            keeps_values(fields[column].data_type(), cast.field.data_type()).then_some(column)
        }
        _ => None,
    }
}

pub(super) fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (Dictionary(_, values), _) => keeps_values(values, to),
        (Float32, Float64) => true,
        (Decimal128(digits, scale), Decimal128(more, same)) => digits <= more && scale == same,
        _ if from.is_integer() && to.is_integer() => {
            let sign_fits = from.is_unsigned_integer() || to.is_signed_integer();
            sign_fits && from.primitive_width() < to.primitive_width()
        }
        _ => from.is_string() && to.is_string(),
    }
}

/// A literal in the units of the column that it is compared with.
fn literal(expr: &Expr, column: &FieldRef) -> Option<Value> {
    let mut scalar = expr.as_literal()?;
    if let ScalarValue::Dictionary(_, value) = scalar {
        scalar = value;
    }
    let stored = column.data_type();
    let comparable = warper_scan::supports(stored) && keeps_values(stored, &scalar.data_type());
    warper_scan::value_at(comparable.then(|| scalar.to_array().ok())??.as_ref(), 0)
}

/// Adds a filter to a conjunction, which keeps one range for each column and no repeats.
pub(super) fn conjoin(filters: &mut Vec<Filter>, new: Filter) {
    for old in filters.iter_mut() {
        match (&mut *old, &new) {
            (
                Filter::Range { column, low, high },
                Filter::Range {
                    column: same,
                    low: new_low,
                    high: new_high,
                },
            ) if column == same => {
                tighten(low, new_low, Ordering::Greater);
                tighten(high, new_high, Ordering::Less);
                return;
            }
            (old, new) if *old == *new => return,
            _ => {}
        }
    }
    filters.push(new);
}

fn tighten(bound: &mut Bound<Value>, other: &Bound<Value>, inwards: Ordering) {
    let tighter = match (&*bound, other) {
        (_, Unbounded) => false,
        (Unbounded, _) => true,
        (Included(old) | Excluded(old), Included(new)) => new.cmp(old) == inwards,
        (Included(old) | Excluded(old), Excluded(new)) => new.cmp(old) != inwards.reverse(),
    };
    if tighter {
        *bound = other.clone();
    }
}
