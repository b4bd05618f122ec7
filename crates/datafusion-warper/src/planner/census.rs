//! Finds the parts of a statement that Warper could run in another way.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::physical::MIN_TOP_K;

#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    pub joins: usize,
    /// Whether the statement has a window, a subquery, grouping sets or a `DISTINCT` aggregate. A
    /// run reports only the work of its joins, which leaves out the cost of these.
    pub has_analytics: bool,
    /// Whether the statement has a grouping or a top-k.
    pub has_summary: bool,
    pub has_large_top_k: bool,
    pub is_recursive: bool,
}

impl Census {
    pub fn of(statement: &LogicalPlan) -> Result<Self> {
        let mut own = Self::default();
        statement.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::Join(_) => own.joins += 1,
                LogicalPlan::RecursiveQuery(_) => own.is_recursive = true,
                LogicalPlan::Window(_) | LogicalPlan::Subquery(_) => own.has_analytics = true,
                LogicalPlan::Sort(sort) if sort.fetch.is_some() => {
                    own.has_summary = true;
                    own.has_large_top_k |= sort.fetch >= Some(MIN_TOP_K);
                }
                LogicalPlan::Aggregate(grouping) => {
                    own.has_summary = true;
                    let mut parts = grouping.group_expr.iter().chain(&grouping.aggr_expr);
                    own.has_analytics |= parts.any(is_analytic);
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(own)
    }

    pub fn has_choices(self) -> bool {
        self.joins > 0 || self.has_analytics || self.has_summary
    }
}

fn is_analytic(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_analytic(&alias.expr),
        Expr::AggregateFunction(call) => call.params.distinct,
        other => matches!(other, Expr::GroupingSet(_)),
    }
}
