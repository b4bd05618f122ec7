//! Whether a join starts in memory or on disk: S1 in the Warper paper.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use warper_exec::{SpillOptions, SpillingJoinExec, build_bytes};

use super::Planning;
use super::decide::{Input, with_reasons};
use crate::Decision;

/// The share of the pool that joins may take when only the buffers between operators need the
/// rest, and when sorts or groups do too. Arbitrary.
const SHARE_ALONE: f64 = 0.9;
const SHARE_WITH_OTHERS: f64 = 0.5;

pub(super) fn can_spill(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<HashJoinExec>().is_some_and(|join| {
        SpillingJoinExec::can_replace(join) && join.dynamic_expressions_produced().is_empty()
    })
}

/// Under a finite pool, lets every hash join spill and gives each a part of the pool.
///
/// DataFusion starts all of a plan's builds at once, so they all count against the pool together.
pub(super) fn share_memory(
    plan: Arc<dyn ExecutionPlan>,
    planning: &Planning,
    context: &dyn PhysicalOptimizerContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let Some(limit) = planning.memory_limit else {
        return Ok(plan);
    };
    let mut needs = Vec::new();
    let mut share = SHARE_ALONE;
    let plan = plan.transform_up(|node| {
        let groups = node.downcast_ref::<AggregateExec>();
        if node.is::<SortExec>() || groups.is_some_and(|a| !a.group_expr().is_empty()) {
            share = SHARE_WITH_OTHERS;
        }
        if can_spill(node.as_ref()) {
            let build = Input::read(node.children()[0], context)?;
            let upper = build.size(Decision::Spill, |estimate| estimate.high);
            needs.push(upper.map(|size| build_bytes(size.rows, size.width)));
        }
        Ok(Transformed::no(node))
    })?;

    let mut budgets = budgets(limit as f64 * share, &needs);
    if planning.spill_only_if_forced {
        budgets.fill(limit as f64);
        needs.fill(None);
    }
    let mut budgets = budgets.into_iter().zip(needs);
    let plan = plan.data.transform_up(|node| {
        let Some((budget, need)) = can_spill(node.as_ref()).then(|| budgets.next()).flatten()
        else {
            return Ok(Transformed::no(node));
        };
        let parts = need.filter(|&need| need > budget).map(|need| need / budget);
        let reason = need.filter(|_| planning.explain).map(|need| {
            let place = if parts.is_some() {
                "on disk"
            } else {
                "in memory"
            };
            let [need, budget] = [need, budget].map(|bytes| bytes / f64::from(1 << 20));
            format!("starts=[{place}: may need {need:.1} MiB, has {budget:.1}]")
        });
        let options = SpillOptions {
            budget: budget as usize,
            expected_bytes: need.map(|need| need as usize),
            start_on_disk: parts.is_some(),
            keep_order: false,
        };
        let node = with_reasons(node, reason.into_iter().collect())?;
        Ok(match node.downcast_ref::<HashJoinExec>() {
            Some(join) => {
                Transformed::yes(Arc::new(SpillingJoinExec::try_new(join, options)?) as _)
            }
            None => Transformed::no(node),
        })
    });
    Ok(plan?.data)
}

/// Meets the smallest needs first, splits the rest evenly among the joins that cannot fit, and
/// spreads what is left over all of them as room for error. An unknown need counts as large.
fn budgets(total: f64, needs: &[Option<f64>]) -> Vec<f64> {
    // Even a join that is expected to be tiny gets something, in case it is not.
    let floor = total / 16.0 / needs.len() as f64;
    let need = |at: usize| needs[at].unwrap_or(f64::INFINITY).max(floor);
    let mut order: Vec<usize> = (0..needs.len()).collect();
    order.sort_by(|&a, &b| need(a).total_cmp(&need(b)));

    let mut budgets = vec![0.0; needs.len()];
    let mut left = total;
    for (served, &at) in order.iter().enumerate() {
        let waiting = (needs.len() - served) as f64;
        let fits = need(at) + (waiting - 1.0) * total / 4.0 / needs.len() as f64 <= left;
        budgets[at] = if fits { need(at) } else { left / waiting };
        left -= budgets[at];
    }
    let room = left / needs.len() as f64;
    budgets.into_iter().map(|budget| budget + room).collect()
}

#[cfg(test)]
mod tests {
    use super::budgets;

    #[test]
    fn joins_share_the_pool_and_small_ones_fit() {
        let budgets = budgets(100.0, &[Some(500.0), Some(10.0), None, Some(40.0)]);
        assert_eq!(budgets, [25.0, 10.0, 25.0, 40.0]);
    }

    #[test]
    fn a_lone_join_gets_everything() {
        assert_eq!(budgets(100.0, &[Some(1.0)]), [100.0]);
        assert_eq!(budgets(100.0, &[Some(1e9)]), [100.0]);
    }
}
