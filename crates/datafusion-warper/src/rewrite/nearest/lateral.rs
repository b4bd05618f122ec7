//! Rewrites `LATERAL (SELECT ... ORDER BY ... LIMIT k)`, which DataFusion cannot run.
//!
//! Each outer row gets a row number, and is joined with the subquery's input. A window then ranks
//! the pairs of each outer row, and a filter keeps the first `k`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, Result, ScalarValue};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, Sort,
    SortExpr, WindowFrame, lit, when,
};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::unused_prefix;
use crate::bind::replace_columns;

/// Rewrites each such lateral join in `plan`. A lateral join of another form is left to DataFusion.
pub(super) fn rank_instead(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if !plan.exists(|node| Ok(as_lateral_search(node).is_some()))? {
        return Ok(Transformed::no(plan));
    }
    // No filter can be pushed below the window that numbers the outer rows. So push the filters
    // down before that window is added.
    let pushed = plan.clone().transform_down(|node| match node {
        LogicalPlan::Subquery(_) => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        _ => PushDownFilter::new().rewrite(node, config),
    })?;
    let ranked = pushed.data.transform_up(|node| {
        let ranked = as_lateral_search(&node).map(|join| Lateral::new(join, config)?.rewrite());
        Ok(match ranked.transpose()?.flatten() {
            Some(ranked) => Transformed::yes(ranked),
            None => Transformed::no(node),
        })
    })?;
    Ok(if ranked.transformed {
        ranked
    } else {
        Transformed::no(plan)
    })
}

/// `node` as a join, if its right side is a correlated subquery with a sort and a limit.
fn as_lateral_search(node: &LogicalPlan) -> Option<&Join> {
    let LogicalPlan::Join(join) = node else {
        return None;
    };
    let chain = Vec::from_iter(std::iter::successors(Some(join.right.as_ref()), |node| {
        only_input(node)
    }));
    let is_search = matches!(join.join_type, JoinType::Inner | JoinType::Left)
        && chain
            .iter()
            .any(|node| matches!(node, LogicalPlan::Subquery(_)))
        && chain
            .iter()
            .any(|node| matches!(node, LogicalPlan::Limit(_)))
        && chain
            .iter()
            .any(|node| matches!(node, LogicalPlan::Sort(_)))
        && is_correlated(&join.right);
    is_search.then_some(join)
}

/// The input of a node that the rewrite can move above the join.
fn only_input(node: &LogicalPlan) -> Option<&LogicalPlan> {
    use LogicalPlan::*;
    let moves = matches!(
        node,
        Subquery(_) | SubqueryAlias(_) | Projection(_) | Filter(_) | Sort(_) | Limit(_)
    );
    moves.then(|| node.inputs()[0])
}

fn is_true(test: &Expr) -> bool {
    test.as_literal() == Some(&ScalarValue::Boolean(Some(true)))
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

struct Lateral<'a> {
    join: &'a Join,
    /// The prefix of the columns that the rewrite adds. No column of the query starts with it, so
    /// no names clash.
    prefix: String,
}

/// A node of the subquery, joined with all outer rows.
struct Joined<'a> {
    plan: LogicalPlanBuilder,
    /// The columns that `plan` has besides the node's own, such as the outer row and its number.
    carried: Vec<Expr>,
    /// A sort whose limit has not been reached yet. Its keys are the last carried columns.
    order: Option<&'a Sort>,
}

impl<'a> Lateral<'a> {
    fn new(join: &'a Join, config: &dyn OptimizerConfig) -> Result<Self> {
        let prefix = unused_prefix("__lateral", &[&join.left, &join.right], config)?;
        Ok(Self { join, prefix })
    }

    fn name(&self, of: impl std::fmt::Display) -> String {
        format!("{}_{of}", self.prefix)
    }

    fn column(&self, of: impl std::fmt::Display) -> Expr {
        Expr::Column(Column::new_unqualified(self.name(of)))
    }

    fn is_outer(&self) -> bool {
        self.join.join_type == JoinType::Left
    }

    fn rewrite(&self) -> Result<Option<LogicalPlan>> {
        let Join {
            left,
            right,
            on,
            filter,
            ..
        } = self.join;
        let filter = filter.as_ref().filter(|test| !is_true(test));
        let is_of_left = |reference: &Expr| matches!(reference, Expr::OuterReferenceColumn(_, column) if left.schema().has_column(column));
        if !on.is_empty() || !right.all_out_ref_exprs().iter().all(is_of_left) {
            return Ok(None);
        }
        let Some(Joined {
            mut plan, carried, ..
        }) = self.joined(right)?
        else {
            return Ok(None);
        };
        if self.is_outer()
            && let Some(filter) = filter
        {
            let renamed = replace_columns(filter, |column| {
                let outer = left.schema().maybe_index_of_column(column);
                Ok(outer.map_or_else(|| Expr::Column(column.clone()), |at| self.column(at)))
            });
            plan = self.keeping(plan, &carried, renamed?)?;
        }
        let outer = (0..left.schema().fields().len()).map(|at| Ok(self.column(at)));
        let inner = columns(right.schema()).map(|column| match self.is_outer() {
            true => when(self.column("matched"), column).end(),
            false => Ok(column),
        });
        let all = outer.chain(inner).collect::<Result<Vec<_>>>()?;
        let mut plan = plan.project(named_as(all, &self.join.schema))?;
        if !self.is_outer()
            && let Some(filter) = filter
        {
            plan = plan.filter(filter.clone())?;
        }
        plan.build().map(Some)
    }

    #[recursive::recursive]
    fn joined(&self, node: &'a LogicalPlan) -> Result<Option<Joined<'a>>> {
        match node {
            _ if !is_correlated(node) => return self.join_with(node, None).map(Some),
            LogicalPlan::Filter(filter) if !is_correlated(&filter.input) && is_plain(node)? => {
                return self
                    .join_with(&filter.input, Some(&filter.predicate))
                    .map(Some);
            }
            _ => {}
        }
        let Some(input) = only_input(node) else {
            return Ok(None);
        };
        let (true, Some(mut below)) = (is_plain(node)?, self.joined(input)?) else {
            return Ok(None);
        };
        let project = |below: LogicalPlanBuilder, carried: &[Expr], own: Vec<Expr>| {
            below.project(carried.iter().cloned().chain(named_as(own, node.schema())))
        };
        below.plan = match node {
            LogicalPlan::Projection(projection) => {
                let own = projection.expr.iter().map(|expr| self.of_pairs(expr));
                project(below.plan, &below.carried, own.collect::<Result<_>>()?)?
            }
            LogicalPlan::SubqueryAlias(_) => project(
                below.plan,
                &below.carried,
                columns(input.schema()).collect(),
            )?,
            LogicalPlan::Filter(filter) if is_true(&filter.predicate) => below.plan,
            LogicalPlan::Filter(filter) => self.keeping(
                below.plan,
                &below.carried,
                self.uncorrelated(&filter.predicate)?,
            )?,
            LogicalPlan::Sort(sort) => return self.sorted(below, sort),
            LogicalPlan::Limit(limit) => return self.limited(below, limit),
            _ => below.plan,
        };
        Ok(Some(below))
    }

    fn join_with(&self, inner: &LogicalPlan, test: Option<&Expr>) -> Result<Joined<'a>> {
        let outer = &self.join.left;
        let renamed =
            (columns(outer.schema()).enumerate()).map(|(at, column)| column.alias(self.name(at)));
        let outer = LogicalPlanBuilder::from(Arc::clone(outer))
            .project(renamed)?
            .window([self.numbering(Vec::new(), Vec::new(), "row")?])?;
        let mut carried = Vec::from_iter(columns(outer.schema()));
        let mut inner = LogicalPlanBuilder::from(inner.clone());
        if self.is_outer() {
            let marked = columns(inner.schema()).chain([lit(true).alias(self.name("matched"))]);
            let marked = Vec::from_iter(marked);
            inner = inner.project(marked)?;
            carried.push(self.column("matched"));
        }
        let test = test.map_or(Ok(lit(true)), |test| self.uncorrelated(test))?;
        Ok(Joined {
            plan: outer.join_on(inner.build()?, self.join.join_type, [test])?,
            carried,
            order: None,
        })
    }

    /// Adds the keys of `sort` to the carried columns, because a projection between the sort and
    /// its limit may drop them.
    fn sorted(&self, mut below: Joined<'a>, sort: &'a Sort) -> Result<Option<Joined<'a>>> {
        if below.order.is_some() || sort.fetch.is_some() {
            return Ok(None);
        }
        let mut all = Vec::from_iter(columns(below.plan.schema()));
        for (at, key) in sort.expr.iter().enumerate() {
            let name = format!("key_{at}");
            all.push(self.of_pairs(&key.expr)?.alias(self.name(&name)));
            below.carried.push(self.column(name));
        }
        (below.plan, below.order) = (below.plan.project(all)?, Some(sort));
        Ok(Some(below))
    }

    fn limited(&self, mut below: Joined<'a>, limit: &Limit) -> Result<Option<Joined<'a>>> {
        let (Some(sort), SkipType::Literal(skip), FetchType::Literal(Some(fetch))) = (
            below.order.take(),
            limit.get_skip_type()?,
            limit.get_fetch_type()?,
        ) else {
            return Ok(None);
        };
        let keys = below
            .carried
            .split_off(below.carried.len() - sort.expr.len());
        let order = sort
            .expr
            .iter()
            .zip(keys)
            .map(|(order, key)| order.with_expr(key));
        let rank = self.numbering(vec![self.column("row")], order.collect(), "rank")?;
        let last = skip.saturating_add(fetch) as u64;
        // Even for `LIMIT 0`, the first pair of each outer row passes this filter. A left join may
        // have to turn that pair into the padded row.
        let mut plan = below
            .plan
            .window([rank])?
            .filter(self.column("rank").lt_eq(lit(last.max(1))))?;
        if skip > 0 || fetch == 0 {
            let is_wanted = self.column("rank").between(lit(skip as u64 + 1), lit(last));
            plan = self.keeping(plan, &below.carried, is_wanted)?;
        }
        let own = below
            .carried
            .iter()
            .cloned()
            .chain(columns(limit.input.schema()));
        below.plan = plan.project(own)?;
        Ok(Some(below))
    }

    /// Keeps the `pairs` that pass `test`. In a left join, an outer row that loses all its pairs
    /// keeps one row, padded with NULLs.
    fn keeping(
        &self,
        pairs: LogicalPlanBuilder,
        carried: &[Expr],
        test: Expr,
    ) -> Result<LogicalPlanBuilder> {
        if !self.is_outer() {
            return pairs.filter(test);
        }
        let (schema, passes) = (Arc::clone(pairs.schema()), self.column("passes"));
        let tested = when(self.column("matched"), test)
            .end()?
            .is_true()
            .alias(self.name("passes"));
        let turn = self.numbering(
            vec![self.column("row")],
            vec![passes.clone().sort(false, false)],
            "turn",
        )?;
        let padded = columns(&schema).map(|column| {
            match carried.contains(&column) && column != self.column("matched") {
                true => Ok(column),
                false => when(passes.clone(), column).end(),
            }
        });
        let padded = named_as(padded.collect::<Result<_>>()?, &schema);
        let pairs = pairs
            .project(columns(&schema).chain([tested]))?
            .window([turn])?;
        pairs
            .filter(passes.clone().or(self.column("turn").eq(lit(1_u64))))?
            .project(padded)
    }

    fn numbering(&self, groups: Vec<Expr>, order: Vec<SortExpr>, name: &str) -> Result<Expr> {
        let so_far = WindowFrame::new(Some(true));
        let function = row_number()
            .partition_by(groups)
            .order_by(order)
            .window_frame(so_far);
        Ok(function.build()?.alias(self.name(name)))
    }

    /// Restates an expression of the subquery for the rows of the join. A padded row is not a row
    /// of the subquery, so the expression must give NULL there.
    fn of_pairs(&self, expr: &Expr) -> Result<Expr> {
        let expr = self.uncorrelated(expr)?.unalias();
        if self.is_outer() && !self.takes_padding(&expr)? {
            return when(self.column("matched"), expr).end();
        }
        Ok(expr)
    }

    /// Whether `expr` is NULL on a padded row by itself, and so needs no `CASE`. That holds for a
    /// column, and for a distance to a column of the subquery. A `CASE` would hide the distance
    /// from the similarity join.
    fn takes_padding(&self, expr: &Expr) -> Result<bool> {
        // Arithmetic on floats cannot fail, so a similarity such as `1 - distance` is allowed.
        let is_float = |operand: &Expr| {
            matches!(operand, Expr::Literal(ScalarValue::Float64(_), _))
                || matches!(operand, Expr::Cast(cast) if cast.field.data_type().is_floating())
        };
        let is_other = |part: &Expr| {
            Ok(match part {
                Expr::Column(_) | Expr::Literal(..) | Expr::Negative(_) => false,
                Expr::BinaryExpr(binary) => !is_float(&binary.left) && !is_float(&binary.right),
                Expr::Cast(cast) if cast.expr.as_literal().is_some() => false,
                Expr::Cast(cast) => {
                    let to = cast.field.data_type();
                    !to.is_nested() && !to.is_string()
                }
                Expr::ScalarFunction(call) => warper_exec::metric_of(&call.func).is_none(),
                _ => true,
            })
        };
        let is_inner = |column: &&Column| !column.name.starts_with(&self.prefix);
        let reads_inner = expr.column_refs().iter().any(is_inner);
        Ok(matches!(expr, Expr::Column(_)) || reads_inner && !expr.exists(is_other)?)
    }

    fn uncorrelated(&self, expr: &Expr) -> Result<Expr> {
        let replace = |part| match part {
            Expr::OuterReferenceColumn(_, column) => {
                let at = self.join.left.schema().index_of_column(&column)?;
                Ok(Transformed::yes(self.column(at)))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(expr.clone().transform(replace)?.data)
    }
}

/// Whether the node's expressions have no correlated subquery. The rewrite does not update the
/// outer references of such a subquery.
fn is_plain(node: &LogicalPlan) -> Result<bool> {
    let searched = node.apply_subqueries(|subquery| match is_correlated(subquery) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(searched != TreeNodeRecursion::Stop)
}

fn columns(schema: &DFSchema) -> impl Iterator<Item = Expr> + use<> {
    schema.columns().into_iter().map(Expr::Column)
}

fn named_as(exprs: Vec<Expr>, schema: &DFSchema) -> impl Iterator<Item = Expr> {
    exprs
        .into_iter()
        .zip(schema.columns())
        .map(|(expr, name)| match expr {
            Expr::Column(own) if own == name => Expr::Column(own),
            other => other.unalias().alias_qualified(name.relation, name.name),
        })
}
