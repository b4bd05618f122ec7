//! A join skips its probe side if the build side is empty, and prunes it by a dynamic filter. So
//! an expression below a join can escape the rows that it would fail on, by the luck of the plan.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::movable::cast_may_fail;

/// Whether a join's input or key has an expression that fails on ordinary values: a division by
/// a column, or a conversion of text or to a narrower integer. Any other plan might then fail
/// where DataFusion's does not.
pub(crate) fn may_fail_in_another_plan(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        let LogicalPlan::Join(join) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let (left, right) = (join.left.schema(), join.right.schema());
        let mut keys = join.on.iter().flat_map(|(l, r)| [(l, left), (r, right)]);
        let fails = keys.any(|(key, schema)| fails_on_values(key, &[schema]))
            || has_failing(&join.left)?
            || has_failing(&join.right)?;
        Ok(if fails {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Jump
        })
    });
    Ok(found? == TreeNodeRecursion::Stop)
}

fn has_failing(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        let inputs = node.inputs().into_iter().chain([node]);
        let schemas: Vec<_> = inputs.map(|input| input.schema().as_ref()).collect();
        node.apply_expressions(|expr| match fails_on_values(expr, &schemas) {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        })
    });
    Ok(found? == TreeNodeRecursion::Stop)
}

/// An operand that reads several `schemas` has no known type, and is taken to be able to fail.
fn fails_on_values(expr: &Expr, schemas: &[&DFSchema]) -> bool {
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
        Expr::Cast(cast) => {
            let to = cast.field.data_type();
            let is_text = |t: &DataType| {
                t.is_string() || matches!(t, DataType::Dictionary(_, v) if v.is_string())
            };
            match type_of(&cast.expr) {
                Some(from) if is_text(&from) => !is_text(to),
                Some(from) => to.is_integer() && from.is_numeric() && cast_may_fail(&from, to),
                None => to.is_integer(),
            }
        }
        Expr::ScalarFunction(call) => {
            let parses = ["to_date", "to_time", "to_unixtime"]
                .iter()
                .any(|name| call.name().starts_with(name));
            parses
                && call
                    .args
                    .first()
                    .and_then(type_of)
                    .is_none_or(|t| t.is_string())
        }
        _ => false,
    };
    !matches!(expr.exists(|node| Ok(fails(node))), Ok(false))
}
