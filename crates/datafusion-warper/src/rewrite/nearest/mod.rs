//! Brings nearest-neighbour queries into the form that the similarity join can run: a rank over a
//! join, ordered by a distance that is computed just above the join.
//!
//! Unlike the other rewrites, this is a rule of DataFusion's optimizer. It must come first, because
//! DataFusion's own rules drop the columns that only a `LATERAL` subquery reads.
//!
//! | File, in reading order | Job |
//! | --- | --- |
//! | `lateral` | turns `LATERAL (... ORDER BY ... LIMIT k)` into a join and a rank |
//! | `hoist` | computes the distance that orders a window below that window |
//! | `columns` | finds the vector columns that such queries rank by |

mod columns;
mod hoist;
mod lateral;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

pub(crate) use self::columns::ranked_columns;
use crate::options::WarperOptions;

#[derive(Debug)]
pub(crate) struct NearestRule;

impl OptimizerRule for NearestRule {
    fn name(&self) -> &str {
        "warper_nearest"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let settings = config.options();
        let options = settings.extensions.get::<WarperOptions>();
        if options.is_some_and(|options| !(options.enabled && options.nearest))
            || !plan.exists(|node| Ok(may_apply(node)))?
        {
            return Ok(Transformed::no(plan));
        }
        lateral::rank_instead(plan, config)?.transform_data(|plan| {
            plan.transform_up(|node| hoist::distance_below_window(node, config))
        })
    }
}

fn may_apply(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Window(window) => hoist::ordering_distance(window).is_some(),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// A prefix that no column name in `plans` starts with.
fn unused_prefix(
    hint: &str,
    plans: &[&LogicalPlan],
    config: &dyn OptimizerConfig,
) -> Result<String> {
    let mut taken = Vec::new();
    for plan in plans {
        plan.apply_with_subqueries(|node| {
            let names = node.schema().fields().iter().map(|field| field.name());
            taken.extend(names.filter(|name| name.starts_with(hint)).cloned());
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    loop {
        let prefix = config.alias_generator().next(hint);
        if !taken.iter().any(|name| name.starts_with(&prefix)) {
            return Ok(prefix);
        }
    }
}

pub(super) fn is_distance(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if warper_exec::metric_of(&call.func).is_some())
}

pub(super) fn measures_distance(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_distance(part))).unwrap_or(false)
}
