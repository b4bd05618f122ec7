//! A join skips its probe side if the build side is empty, and prunes it by a dynamic filter. So
//! an expression below a join can escape the rows that it would fail on, by the luck of the plan.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::movable::cast_may_fail;
use super::opaque::is_built_in;

/// Built-in functions whose source in DataFusion 56 refuses no ordinary value.
const TOTAL: &str = "abs ascii atan atan2 bit_length btrim cardinality cbrt ceil character_length \
    coalesce concat concat_ws contains cos date_bin date_part date_trunc degrees ends_with exp \
    floor get_field greatest initcap isnan iszero least left levenshtein lower ltrim make_array \
    md5 named_struct nanvl nullif nvl nvl2 octet_length radians random replace reverse right \
    rtrim sha256 signum sin starts_with strpos struct tan to_hex translate upper \
    array_element array_has array_has_all array_has_any array_length \
    array_distance cosine_distance inner_product";

/// The same, if all arguments after the first are literals.
const TOTAL_WITH_LITERALS: &str = "lpad regexp_count regexp_like regexp_match regexp_replace \
    repeat round rpad split_part substr substr_index to_char trunc";

/// The same, unless they are given text to parse.
const CONVERSIONS: [&str; 4] = ["from_unixtime", "to_date", "to_time", "to_unixtime"];

/// DataFusion's own coercion of floats leaves this many digits before the point.
const ROOMY_DIGITS: i16 = 15;

/// Whether a join's input or key has an expression that may fail on ordinary values: a division by
/// a column, a narrowing conversion, or a function that is neither known nor `allowed`. Any other
/// plan might then fail where DataFusion's does not.
pub(crate) fn may_fail_in_another_plan(
    plan: &LogicalPlan,
    allowed: &HashSet<String>,
) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        let LogicalPlan::Join(join) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let (left, right) = (join.left.schema(), join.right.schema());
        let mut keys = join.on.iter().flat_map(|(l, r)| [(l, left), (r, right)]);
        let fails = keys.any(|(key, schema)| fails_on_values(key, &[schema], allowed))
            || has_failing(&join.left, allowed)?
            || has_failing(&join.right, allowed)?;
        Ok(if fails {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Jump
        })
    });
    Ok(found? == TreeNodeRecursion::Stop)
}

fn has_failing(plan: &LogicalPlan, allowed: &HashSet<String>) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        let inputs = node.inputs().into_iter().chain([node]);
        let schemas: Vec<_> = inputs.map(|input| input.schema().as_ref()).collect();
        node.apply_expressions(|expr| match fails_on_values(expr, &schemas, allowed) {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        })
    });
    Ok(found? == TreeNodeRecursion::Stop)
}

/// An operand that reads several `schemas` has no known type, and is taken to be able to fail.
fn fails_on_values(expr: &Expr, schemas: &[&DFSchema], allowed: &HashSet<String>) -> bool {
    let type_of = |expr: &Expr| {
        schemas
            .iter()
            .find_map(|&schema| expr.get_type(schema).ok())
    };
    let fails = |node: &Expr| match node {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Divide | Operator::Modulo,
            right: divisor,
            ..
        }) => {
            let is_constant = divisor.as_literal().is_some_and(|value| {
                ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero != *value)
            });
            !is_constant && !type_of(divisor).is_some_and(|t| t.is_floating())
        }
        Expr::BinaryExpr(BinaryExpr {
            op:
                Operator::RegexMatch
                | Operator::RegexIMatch
                | Operator::RegexNotMatch
                | Operator::RegexNotIMatch,
            right: pattern,
            ..
        }) => pattern.as_literal().is_none(),
        Expr::Cast(cast) => conversion_fails(type_of(&cast.expr), cast.field.data_type()),
        Expr::ScalarFunction(call) if is_built_in(&call.func) => {
            !is_total(call, call.args.first().and_then(type_of))
        }
        Expr::ScalarFunction(call) => !allowed.contains(call.name()),
        _ => false,
    };
    !matches!(expr.exists(|node| Ok(fails(node))), Ok(false))
}

fn conversion_fails(from: Option<DataType>, to: &DataType) -> bool {
    use DataType::*;
    let is_narrow = match to {
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => i16::from(*digits) - i16::from(*scale) < ROOMY_DIGITS,
        _ => to.is_integer(),
    };
    match from {
        Some(from) if is_text(&from) => !is_text(to),
        Some(from) if from.is_binary() => is_text(to),
        Some(from) => is_narrow && from.is_numeric() && cast_may_fail(&from, to),
        None => is_narrow,
    }
}

fn is_total(call: &ScalarFunction, first_argument: Option<DataType>) -> bool {
    let is_in = |names: &str| names.split_whitespace().any(|name| name == call.name());
    let mut others = call.args.iter().skip(1);
    let converts = CONVERSIONS.iter().any(|name| call.name().starts_with(name));
    is_in(TOTAL)
        || warper_exec::is_distance_function(&call.func)
        || is_in(TOTAL_WITH_LITERALS) && others.all(|other| other.as_literal().is_some())
        || converts && first_argument.is_some_and(|from| !is_text(&from))
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    }
}
