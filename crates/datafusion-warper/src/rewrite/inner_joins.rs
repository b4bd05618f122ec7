//! Makes an outer join inner if a later filter or join drops every row that it would pad with
//! NULLs.
//!
//! DataFusion does that only for a filter just above the join. So in a chain of left joins it
//! changes the last join, but not the joins that supply that join's keys.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ExprSchema, NullEquality, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator};
use datafusion::optimizer::eliminate_outer_join::eliminate_outer;
use datafusion::optimizer::utils::evaluates_to_null;

use super::{RewriteContext, map_inputs};
use crate::bind::{KeptJoins, MAX_DEPTH, is_built_in};
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind};

pub(super) fn make_joins_inner(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    let (root, kept) = (estimates.bound.root.plan, &estimates.bound.kept);
    let is_outer = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Join(join) if join.join_type.is_outer()))
    };
    if !context.options.outer_join_order || !root.exists(is_outer)? {
        return Ok(None);
    }
    let mut walk = Walk { kept, changed: 0 };
    let plan = walk.node(root, Vec::new(), 0)?;
    context.changes.extend(plan.as_ref().map(|_| Change {
        kind: ChangeKind::InnerJoins,
        written: format!("{} outer", walk.changed),
        chosen: "joins without the padded rows that are dropped later".into(),
        gain: 1.0,
    }));
    Ok(plan)
}

struct Walk<'a> {
    kept: &'a KeptJoins,
    changed: usize,
}

impl Walk<'_> {
    /// Rewrites the joins at or below `plan`. The nodes above drop each row of `plan` that has a
    /// NULL in one of the `needed` columns.
    fn node(
        &mut self,
        plan: &LogicalPlan,
        mut needed: Vec<Column>,
        depth: usize,
    ) -> Result<Option<LogicalPlan>> {
        if depth > MAX_DEPTH || self.kept.keeps_order(plan) {
            return Ok(None);
        }
        let positions = || {
            needed
                .iter()
                .filter_map(|own| plan.schema().maybe_index_of_column(own))
        };
        let computed = |exprs: &[Expr], input: &LogicalPlan| {
            let exprs = positions().filter_map(|at| exprs.get(at));
            Vec::from_iter(exprs.flat_map(|expr| nulling(expr, input.schema())))
        };
        let below = match plan {
            LogicalPlan::Join(join) if self.kept.culprit(plan).is_none() => {
                return self.join(plan, join, needed, depth);
            }
            LogicalPlan::Filter(filter) => {
                needed.extend(rejected(&filter.predicate, filter.input.schema()));
                needed
            }
            LogicalPlan::Projection(own) => computed(&own.expr, &own.input),
            LogicalPlan::Aggregate(own)
                if !matches!(own.group_expr[..], [Expr::GroupingSet(_)]) =>
            {
                computed(&own.group_expr, &own.input)
            }
            LogicalPlan::SubqueryAlias(alias) => positions()
                .map(|at| alias.input.schema().qualified_field(at).into())
                .collect(),
            LogicalPlan::RecursiveQuery(_) => return Ok(None),
            _ => Vec::new(),
        };
        map_inputs(plan, |input| self.node(input, below.clone(), depth + 1))
    }

    fn join(
        &mut self,
        plan: &LogicalPlan,
        join: &Join,
        needed: Vec<Column>,
        depth: usize,
    ) -> Result<Option<LogicalPlan>> {
        let sides = [&join.left, &join.right].map(|side| side.schema());
        let of_side = |columns: &[Column], side: &DFSchema| {
            Vec::from_iter(columns.iter().filter(|own| side.has_column(own)).cloned())
        };
        let mut needed = sides.map(|side| of_side(&needed, side));
        // The sides of a semi or an anti join may have columns of the same name, which `needed`
        // cannot tell apart.
        if sides[0]
            .columns()
            .iter()
            .any(|own| sides[1].has_column(own))
        {
            return map_inputs(plan, |input| self.node(input, Vec::new(), depth + 1));
        }
        let join_type =
            eliminate_outer(join.join_type, !needed[0].is_empty(), !needed[1].is_empty());
        let (drops_left, drops_right) = join_type.on_lr_is_preserved();
        for (at, drops) in [drops_left, drops_right].into_iter().enumerate() {
            if !drops || join.null_aware {
                continue;
            }
            let keys = join.on.iter().map(|(left, right)| [left, right][at]);
            let mut columns = Vec::new();
            if join.null_equality == NullEquality::NullEqualsNothing {
                columns.extend(keys.flat_map(|key| nulling(key, sides[at])));
            }
            columns.extend(
                join.filter
                    .iter()
                    .flat_map(|test| rejected(test, sides[at])),
            );
            needed[at].extend(of_side(&columns, sides[at]));
        }
        let mut needed = needed.into_iter();
        let below = map_inputs(plan, |input| {
            self.node(input, needed.next().unwrap_or_default(), depth + 1)
        })?;
        if join_type == join.join_type {
            return Ok(below);
        }
        self.changed += 1;
        let mut plan = below.unwrap_or_else(|| plan.clone());
        if let LogicalPlan::Join(join) = &mut plan {
            join.join_type = join_type;
        }
        Ok(Some(plan))
    }
}

/// The columns in which a NULL keeps `test` from being true.
#[recursive::recursive]
fn rejected(test: &Expr, schema: &DFSchema) -> Vec<Column> {
    match test {
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => {
            let [mut left, right] = [&both.left, &both.right].map(|own| rejected(own, schema));
            match both.op {
                Operator::And => left.extend(right),
                _ => left.retain(|column| right.contains(column)),
            }
            left
        }
        Expr::IsNotNull(value) | Expr::IsTrue(value) | Expr::IsFalse(value) => {
            nulling(value, schema)
        }
        other => nulling(other, schema),
    }
}

/// The columns in which a NULL makes `expr` NULL.
#[recursive::recursive]
fn nulling(expr: &Expr, schema: &DFSchema) -> Vec<Column> {
    use Operator::{Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Plus};
    let of = |operand: &Expr| nulling(operand, schema);
    match expr {
        Expr::Column(column) => vec![column.clone()],
        Expr::BinaryExpr(own)
            if matches!(
                own.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | Plus | Minus | Multiply | Divide | Modulo
            ) =>
        {
            [of(&own.left), of(&own.right)].concat()
        }
        Expr::Alias(own) => of(&own.expr),
        Expr::Cast(own) => of(&own.expr),
        Expr::TryCast(own) => of(&own.expr),
        Expr::Not(operand) | Expr::Negative(operand) => of(operand),
        Expr::Like(own) => of(&own.expr),
        Expr::InList(own) if !own.list.is_empty() => of(&own.expr),
        // To learn whether a function gives NULL for NULL, evaluate it. That evaluation uses an
        // untyped NULL, so nested types are left out.
        Expr::ScalarFunction(call) if is_built_in(&call.func) && !expr.is_volatile() => {
            let is_flat = |own: &Column| schema.data_type(own).is_ok_and(|own| !own.is_nested());
            let mut operands = call.args.iter().filter(|own| own.as_literal().is_none());
            match (operands.next(), operands.next()) {
                (Some(Expr::Column(own)), None)
                    if is_flat(own) && evaluates_to_null(expr.clone(), [own]).unwrap_or(false) =>
                {
                    vec![own.clone()]
                }
                _ => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}
