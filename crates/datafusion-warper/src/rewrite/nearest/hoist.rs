//! Computes the distance that orders a window in a projection below the window.
//!
//! Otherwise the sort carries both vectors of every row, and the distance is computed again at each
//! step. After the rewrite, the sort carries only the distance.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, Window};
use datafusion::optimizer::OptimizerConfig;

use super::{measures_distance, unused_prefix};

/// The window's first `ORDER BY` expression, if it computes a distance.
pub(super) fn ordering_distance(window: &Window) -> Option<&Expr> {
    let mut function = window.window_expr.first()?;
    while let Expr::Alias(alias) = function {
        function = &alias.expr;
    }
    let Expr::WindowFunction(function) = function else {
        return None;
    };
    let mut order = &function.params.order_by.first()?.expr;
    while let Expr::Alias(alias) = order {
        order = &alias.expr;
    }
    (measures_distance(order) && !order.is_volatile()).then_some(order)
}

/// Rewrites a projection over a window that is ordered by a distance. There may be filters between
/// the two.
pub(super) fn distance_below_window(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let (mut below, mut filters) = (projection.input.as_ref(), Vec::new());
    while let LogicalPlan::Filter(filter) = below {
        filters.push(&filter.predicate);
        below = &filter.input;
    }
    let LogicalPlan::Window(window) = below else {
        return Ok(Transformed::no(plan));
    };
    let Some(distance) = ordering_distance(window) else {
        return Ok(Transformed::no(plan));
    };

    let name = unused_prefix("__distance", &[&plan], config)?;
    let replaced = |expr: &Expr| {
        let replace = |part: Expr| match part == *distance {
            true => Ok(Transformed::yes(Expr::Column(Column::new_unqualified(
                &name,
            )))),
            false => Ok(Transformed::no(part)),
        };
        expr.clone().transform_down(replace).map(|new| new.data)
    };
    let same_names = |exprs: &[Expr]| -> Result<Vec<Expr>> {
        let names = NamePreserver::new_for_projection();
        exprs
            .iter()
            .map(|expr| Ok(names.save(expr).restore(replaced(expr)?)))
            .collect()
    };
    let columns = window
        .input
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column);
    let columns = columns.chain([distance.clone().alias(&name)]).collect();
    let mut new = LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(&window.input))?);
    new = LogicalPlan::Window(Window::try_new(
        same_names(&window.window_expr)?,
        Arc::new(new),
    )?);
    for predicate in filters.into_iter().rev() {
        new = LogicalPlan::Filter(Filter::try_new(replaced(predicate)?, Arc::new(new))?);
    }
    let schema = Arc::clone(&projection.schema);
    let new =
        Projection::try_new_with_schema(same_names(&projection.expr)?, Arc::new(new), schema)?;
    Ok(Transformed::yes(LogicalPlan::Projection(new)))
}
