//! Says whether an expression can fail on some row. An expression is *total* if it cannot. Anything
//! that is not listed here as total is assumed to be able to fail.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ExprSchema, ScalarValue};
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunctionDefinition};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator};
use warper_exec::DistancePredicate;

use super::Conditions;
use super::filter::keeps_values;
use super::opaque::{is_built_in, is_built_in_aggregate, is_built_in_window};
use crate::plan::Product;

/// Built-in functions that cannot fail on any value.
const TOTAL: &str = "ascii bit_length btrim cardinality character_length coalesce concat \
    concat_ws contains ends_with get_field greatest initcap isnan iszero least levenshtein lower \
    ltrim make_array md5 named_struct nanvl nullif nvl nvl2 octet_length random replace reverse \
    rtrim sha256 starts_with strpos struct to_hex translate upper array_has array_has_all \
    array_has_any";

/// Built-in functions that cannot fail if their arguments are floats.
const TOTAL_ON_FLOATS: &str =
    "abs atan atan2 cbrt ceil cos degrees exp floor ln log10 log2 radians signum sin tan";

/// Built-in functions that cannot fail if all arguments after the first are literals, and no number
/// among those is 0 or huge.
const TOTAL_WITH_LITERALS: &str = "array_element left right split_part substr substr_index";

const MAX_POSITION: i64 = i32::MAX as i64;

const TOTAL_AGGREGATES: &str = "bit_and bit_or bit_xor bool_and bool_or count max min sum";
const TOTAL_WINDOWS: &str = "cume_dist dense_rank percent_rank rank row_number";

pub(crate) fn may_fail(expr: &Expr, schema: &dyn ExprSchema, conditions: &Conditions) -> bool {
    culprit(expr, schema, conditions).is_some()
}

/// A part of `expr` that can fail, if there is one.
pub(super) fn culprit<'e>(
    expr: &'e Expr,
    schema: &dyn ExprSchema,
    conditions: &Conditions,
) -> Option<&'e Expr> {
    let mut search = Search {
        schema,
        conditions,
        guarded: Vec::new(),
    };
    search.culprit(expr)
}

struct Search<'e, 's> {
    schema: &'s dyn ExprSchema,
    conditions: &'s Conditions<'s>,
    /// What the conditions of the enclosing `CASE` branches prove about possible divisors, as in
    /// `CASE WHEN x <> 0 THEN 1 / x END`.
    guarded: Vec<(&'e Expr, Divisor)>,
}

/// What is known of a divisor. Each says more than the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Divisor {
    Any,
    NotZero,
    /// -1 matters because dividing the least integer by it overflows.
    NotZeroOrMinusOne,
}

impl<'e> Search<'e, '_> {
    fn culprit(&mut self, expr: &'e Expr) -> Option<&'e Expr> {
        match expr {
            Expr::Case(case) if case.expr.is_none() => return self.culprit_in_case(case),
            _ if self.is_safe_distance(expr) => return None,
            _ if !self.is_total(expr) => return Some(expr),
            _ => {}
        }
        let mut found = None;
        let visited = expr.apply_children(|operand| {
            found = found.or_else(|| self.culprit(operand));
            Ok(TreeNodeRecursion::Continue)
        });
        debug_assert!(visited.is_ok());
        found
    }

    fn culprit_in_case(&mut self, case: &'e Case) -> Option<&'e Expr> {
        let (outer, mut found) = (self.guarded.len(), None);
        for (when, then) in &case.when_then_expr {
            found = found.or_else(|| self.culprit(when));
            let before = self.guarded.len();
            let tests = split_conjunction(when).into_iter();
            (self.guarded).extend(tests.filter_map(|test| shown_by(test, true)));
            found = found.or_else(|| self.culprit(then));
            self.guarded.truncate(before);
            self.guarded.extend(shown_by(when, false));
        }
        found = found.or_else(|| self.culprit(case.else_expr.as_ref()?));
        self.guarded.truncate(outer);
        found
    }

    fn type_of(&self, expr: &Expr) -> Option<DataType> {
        expr.get_type(self.schema).ok()
    }

    fn is_safe_distance(&self, expr: &Expr) -> bool {
        let column = |column: &_| Some((0, self.schema.data_type(column).ok()?.clone()));
        DistancePredicate::of_logical(expr, &column).is_some_and(|bound| bound.cannot_fail())
    }

    /// Whether the top node of `expr` cannot fail, whatever the values of its operands.
    fn is_total(&self, expr: &Expr) -> bool {
        let is =
            |expr: &Expr, kind: fn(&DataType) -> bool| self.type_of(expr).is_some_and(|t| kind(&t));
        match expr {
            Expr::BinaryExpr(binary) => self.type_of(expr).is_some_and(|result| self.operator_is_total(binary, &result)),
            Expr::Cast(cast) => self
                .type_of(&cast.expr)
                .is_some_and(|from| cast_is_total(&from, cast.field.data_type())),
            Expr::TryCast(cast) => is(&cast.expr, |from| from.is_numeric() || from.is_string()) && is(expr, DataType::is_numeric),
            // Negating the least integer wraps around in an array, but fails for a scalar. A column
            // that is constant within a file becomes a scalar.
            Expr::Negative(number) => is(number, DataType::is_floating) || self.is_above_least(number),
            Expr::Like(like) => like.pattern.as_literal().is_some(),
            Expr::ScalarFunction(call) if is_built_in(&call.func) => self.call_is_total(call),
            // The product fails only if a count overflows, and that failure is never retried
            // anyway.
            Expr::ScalarFunction(call) if call.func.inner().is::<Product>() => true,
            Expr::ScalarFunction(call) => self.conditions.allowed_functions.contains(call.name()),
            Expr::AggregateFunction(call) => {
                let name = call.func.name();
                is_built_in_aggregate(&call.func)
                    && (is_among(name, TOTAL_AGGREGATES) && !is(expr, |t| matches!(t, DataType::Duration(_) | DataType::Interval(_)))
                        || name == "avg" && is(expr, DataType::is_floating))
            }
            Expr::WindowFunction(call) => match &call.fun {
                WindowFunctionDefinition::WindowUDF(function) => {
                    is_built_in_window(function) && is_among(function.name(), TOTAL_WINDOWS)
                }
                WindowFunctionDefinition::AggregateUDF(_) => false,
            },
            Expr::Alias(_)
            | Expr::Column(_)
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
            | Expr::InList(_)
            | Expr::GroupingSet(_)
            // In every plan, a scalar subquery runs to its end before the main query starts.
            | Expr::ScalarSubquery(_) => true,
            _ => false,
        }
    }

    fn operator_is_total(&self, binary: &BinaryExpr, result: &DataType) -> bool {
        use Operator::*;
        let numbers = || {
            self.type_of(&binary.left)
                .is_some_and(|left| left.is_numeric())
        };
        // Integers wrap around. A decimal has room for any result, unless its digits were capped.
        let has_room = || {
            numbers() && (result.is_integer() || matches!(result, DataType::Decimal128(..38, _)))
        };
        match binary.op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | And | Or
            | BitwiseAnd | BitwiseOr | BitwiseXor | StringConcat => true,
            Plus | Minus | Multiply => result.is_floating() || has_room(),
            Divide | Modulo if result.is_floating() => true,
            Divide if result.is_signed_integer() && !self.is_above_least(&binary.left) => {
                self.divisor(&binary.right) == Divisor::NotZeroOrMinusOne
            }
            Divide => has_room() && self.divisor(&binary.right) != Divisor::Any,
            Modulo => {
                (result.is_integer() || self.fit_at_one_scale(binary))
                    && self.divisor(&binary.right) != Divisor::Any
            }
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => {
                binary.right.as_literal().is_some()
            }
            _ => false,
        }
    }

    fn divisor(&self, divisor: &Expr) -> Divisor {
        let own = match divisor {
            Expr::Literal(..) if is_zero(divisor) => Divisor::Any,
            Expr::Literal(value, _) => match ScalarValue::new_negative_one(&value.data_type()) {
                Ok(minus_one) if minus_one == *value => Divisor::NotZero,
                _ => Divisor::NotZeroOrMinusOne,
            },
            // A cast that cannot fail keeps a number's value.
            Expr::Cast(cast) => self.divisor(&cast.expr),
            Expr::ScalarFunction(call)
                if is_built_in(&call.func) && call.name() == "nullif" && is_zero(&call.args[1]) =>
            {
                Divisor::NotZero
            }
            _ => Divisor::Any,
        };
        let guards = self.guarded.iter().filter(|(number, _)| *number == divisor);
        guards.map(|(_, shown)| *shown).fold(own, Divisor::max)
    }

    /// Whether `number` is an integer that cannot be the least of its type.
    fn is_above_least(&self, number: &Expr) -> bool {
        let Some(own) = self.type_of(number).filter(DataType::is_integer) else {
            return false;
        };
        match number {
            Expr::Literal(value, _) => value.arithmetic_negate().is_ok(),
            Expr::Cast(cast) => self.type_of(&cast.expr).is_some_and(|from| from != own),
            _ => false,
        }
    }

    /// Whether both decimals fit at the greater of their scales, to which `%` first converts them.
    fn fit_at_one_scale(&self, binary: &BinaryExpr) -> bool {
        use DataType::Decimal128;
        match (self.type_of(&binary.left), self.type_of(&binary.right)) {
            (Some(Decimal128(a, a_scale @ 0..)), Some(Decimal128(b, b_scale @ 0..))) => {
                let whole_digits = (a as i8 - a_scale).max(b as i8 - b_scale);
                whole_digits + a_scale.max(b_scale) <= 38
            }
            _ => false,
        }
    }

    fn call_is_total(&self, call: &ScalarFunction) -> bool {
        let is_float = |argument| self.type_of(argument).is_some_and(|t| t.is_floating());
        let is_literal = |argument: &Expr| argument.as_literal().is_some();
        let name = call.name();
        // A negative position counts from the end, in all of these functions but `substr`.
        let least = if name == "substr" { 1 } else { -MAX_POSITION };
        let is_plain_literal = |argument: &Expr| match argument.as_literal() {
            Some(ScalarValue::Int64(Some(at))) => *at != 0 && (least..=MAX_POSITION).contains(at),
            other => other.is_some_and(|value| value.data_type().is_string()),
        };
        is_among(name, TOTAL)
            || is_among(name, TOTAL_ON_FLOATS) && call.args.iter().all(is_float)
            || is_among(name, TOTAL_WITH_LITERALS) && call.args.iter().skip(1).all(is_plain_literal)
            || name == "date_part"
                && is_literal(&call.args[0])
                && self.type_of(&call.args[1]).is_some_and(|t| {
                    matches!(
                        t,
                        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
                    )
                })
                && call.args[0]
                    .as_literal()
                    .and_then(|part| part.try_as_str()?)
                    .is_some_and(|part| {
                        is_among(
                            &part.to_lowercase(),
                            "year quarter month week day dow doy hour minute",
                        )
                    })
    }
}

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

fn is_zero(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(|value| {
        ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
    })
}

/// If `test` compares a number with zero, gives that number and what is known of it when the result
/// of `test` is `passes`.
fn shown_by(test: &Expr, passes: bool) -> Option<(&Expr, Divisor)> {
    let Expr::BinaryExpr(test) = test else {
        return None;
    };
    let shown = match if passes { test.op } else { test.op.negate()? } {
        Operator::Gt => Divisor::NotZeroOrMinusOne,
        Operator::NotEq | Operator::Lt => Divisor::NotZero,
        _ => return None,
    };
    is_zero(&test.right).then_some((&test.left, shown))
}

fn cast_is_total(from: &DataType, to: &DataType) -> bool {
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
        (_, DataType::Decimal128(_, 0..)) => {
            whole_digits(from).is_some_and(|digits| Some(digits) <= whole_digits(to))
        }
        (DataType::Boolean, _) => to.is_integer(),
        _ => from.is_integer() && to.is_string(),
    };
    widens || keeps_values(from, to)
}
