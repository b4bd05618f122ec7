use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::filter::keeps_values;
use super::numbered::NumberedFields;

/// Whether a numbered expression is deterministic and cannot fail on any row, so that it may
/// meet rows that the written plan would have removed first. Unknown expressions are not.
pub(super) fn is_movable(expr: &Expr, fields: &[FieldRef]) -> bool {
    let type_of = |expr: &Expr| expr.get_type(&NumberedFields(fields)).ok();
    let may_fail = |node: &Expr| match node {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => type_of(left)
            .zip(type_of(right))
            .is_none_or(|(left, right)| operator_may_fail(&left, *op, &right)),
        Expr::Cast(cast) => {
            type_of(&cast.expr).is_none_or(|from| cast_may_fail(&from, cast.field.data_type()))
        }
        Expr::Like(like) => like.pattern.as_literal().is_none(),
        Expr::Column(_)
        | Expr::Literal(..)
        | Expr::Not(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotTrue(_)
        | Expr::IsNotFalse(_)
        | Expr::IsNotUnknown(_)
        | Expr::Between(_)
        | Expr::Case(_)
        | Expr::InList(_) => false,
        _ => true,
    };
    matches!(expr.exists(|node| Ok(may_fail(node))), Ok(false))
        || crate::similarity::is_safe_distance(expr, fields)
}

fn operator_may_fail(left: &DataType, op: Operator, right: &DataType) -> bool {
    use Operator::*;
    let floats = left.is_floating() && right.is_floating();
    match op {
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | And | Or => false,
        // Integers wrap around, where decimals and dates overflow.
        Plus | Minus | Multiply => !(floats || left.is_integer() && right.is_integer()),
        Divide => !floats,
        _ => true,
    }
}

pub(super) fn cast_may_fail(from: &DataType, to: &DataType) -> bool {
    let whole_digits = |data_type: &DataType| match data_type {
        DataType::Decimal128(digits, scale) => Some(i16::from(*digits) - i16::from(*scale)),
        DataType::Int8 | DataType::UInt8 => Some(3),
        DataType::Int16 | DataType::UInt16 => Some(5),
        DataType::Int32 | DataType::UInt32 => Some(10),
        DataType::Int64 | DataType::UInt64 => Some(20),
        _ => None,
    };
    let widens = match (from, to) {
        (_, DataType::Float64) => from.is_numeric(),
        // Dropping decimal places rounds, and can carry into one more digit.
        (DataType::Decimal128(_, scale), DataType::Decimal128(_, fewer)) if fewer < scale => false,
        (_, DataType::Decimal128(..)) => {
            whole_digits(from).is_some_and(|d| Some(d) <= whole_digits(to))
        }
        _ => from.is_integer() && to.is_string(),
    };
    !widens && !keeps_values(from, to)
}
