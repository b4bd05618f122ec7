//! Gives each hash join a memory budget from a finite pool. The Warper paper calls this decision
//! S1.
//!
//! DataFusion starts all of a plan's build sides at once, so they all count against the pool
//! together.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use warper_exec::{SpillOptions, SpillingJoinExec};

use super::Finishing;
use crate::cost::Size;
use crate::operator::{JoinAlgorithm, JoinView, Plan};
use crate::physical::positions::rewrite_by_position;
use crate::plan::{AnnotatedNode, RowEstimate};
use crate::simulation::Decision;

/// The fraction of the pool that is left for the buffers between operators. Arbitrary.
const BUFFERS: f64 = 0.05;
/// Sorts and groupings, which can spill too, are left at most `MOST_FOR_SPILLABLE` of the pool.
/// Together with the joins that cannot spill, they are left at most `MOST_FOR_OTHERS`.
const MOST_FOR_SPILLABLE: f64 = 0.5;
const MOST_FOR_OTHERS: f64 = 0.9;
/// Trying memory first is nearly free, so a join starts on disk only if even its lower bound is
/// this many times the pool.
const HOPELESS: f64 = 2.0;
const MIB: f64 = (1 << 20) as f64;

/// Replaces a hash join that has a budget by a `SpillingJoinExec`, which spills past that budget.
pub(super) fn let_spill(own: &mut Finishing, node: Plan, position: Option<usize>) -> Result<Plan> {
    let Some(&options) = position.and_then(|at| own.shares.get(&at)) else {
        return Ok(node);
    };
    let join = node.downcast_ref::<HashJoinExec>();
    let join = join.ok_or_else(|| internal_datafusion_err!("{} cannot spill", node.name()))?;
    own.replaced = true;
    Ok(Arc::new(SpillingJoinExec::try_new(join, options)?))
}

/// Gives a memory budget to each join that can spill.
pub(super) fn share_memory(own: &mut Finishing, plan: &Plan) -> Result<()> {
    let (statement, annotations, order_use) = (own.statement, &mut own.annotations, &own.order_use);
    if !(statement.memory.is_limited && statement.memory.spills) {
        return Ok(());
    }
    let sort_reserve = own
        .context
        .config_options()
        .execution
        .sort_spill_reservation_bytes;
    let demand = Demand::of(
        plan,
        annotations,
        statement.costs.workers(),
        sort_reserve as f64,
    )?;
    let limit = statement
        .memory
        .limit
        .map_or(f64::INFINITY, |bytes| bytes as f64);
    let others = demand.spillable.min(limit * MOST_FOR_SPILLABLE) + demand.fixed;
    // Both `others` and `limit` may be infinite. Their ratio is then NaN, which `min` turns into 1.
    let total = limit * (1.0 - (others / limit).min(1.0).clamp(BUFFERS, MOST_FOR_OTHERS));
    let needs: Vec<_> = demand
        .builds
        .iter()
        .map(|(_, size)| size.map(Size::table_bytes))
        .collect();
    let budgets = budgets(total, &needs);
    let shares = demand
        .builds
        .into_iter()
        .zip(budgets)
        .map(|((at, size), budget)| {
            let mut options = SpillOptions {
                budget: limit as usize,
                expected_bytes: size.map(|size| size.table_bytes() as usize),
                start_on_disk: false,
                keep_order: order_use.by_position[at],
            };
            // A join that spills prunes no scan, so it may fail on rows that DataFusion's join
            // skips. A `kept` join must avoid that if it can, so it gets the whole pool as its
            // budget.
            let is_free = statement.choices.memory && limit.is_finite();
            let Some(annotation) = annotations[at]
                .as_mut()
                .filter(|join| is_free && !join.kept)
            else {
                return (at, options);
            };
            options.budget = budget as usize;
            options.start_on_disk =
                size.is_some_and(|size| size.low().table_bytes() > HOPELESS * limit);
            if statement.explain.is_some()
                && let Some(size) = size
            {
                let place = if options.start_on_disk {
                    "on disk"
                } else {
                    "in memory"
                };
                let [need, budget] = [size.table_bytes() / MIB, budget / MIB];
                (annotation.reasons).push(format!(
                    "starts=[{place}: may need {need:.1} MiB, has {budget:.1}]"
                ));
            }
            (at, options)
        });
    own.shares = shares.collect();
    Ok(())
}

/// What a plan's operators will ask of the pool.
#[derive(Default)]
struct Demand {
    /// The position and the build side's size of each join that can spill.
    builds: Vec<(usize, Option<Size>)>,
    /// The bytes of the joins that cannot spill, at their upper bounds.
    fixed: f64,
    /// The bytes of sorts and groupings; infinite if some are not known.
    spillable: f64,
}

impl Demand {
    /// A sort sets `sort_reserve` bytes aside in each partition, to merge its runs.
    fn of(
        plan: &Plan,
        annotations: &[Option<AnnotatedNode>],
        workers: f64,
        sort_reserve: f64,
    ) -> Result<Self> {
        let size =
            |rows: &RowEstimate| Some(Size::new(rows.estimate_for(Decision::Spill)?, rows.width));
        // A sort has no annotation. It is assumed to hold the output of the last join or grouping
        // that the walk has passed.
        let (mut demand, mut last) = (Self::default(), None);
        rewrite_by_position(Arc::clone(plan), |node, position| {
            if let Some(sort) = node
                .downcast_ref::<SortExec>()
                .filter(|sort| sort.fetch().is_none())
            {
                let partitions = sort.input().properties().partitioning.partition_count() as f64;
                let bytes = last.map_or(f64::INFINITY, |last: Size| 2.0 * last.bytes());
                demand.spillable += bytes + partitions * sort_reserve;
            }
            let Some(at) = position else {
                return Ok(node);
            };
            let annotation = annotations[at].as_ref();
            let mut build = annotation.and_then(|node| size(&node.inputs[0]));
            let algorithm = JoinView::of(node.as_ref()).map(|join| join.algorithm);
            if algorithm == Some(JoinAlgorithm::PartitionedHash) {
                build = build.map(|all| all.times(workers.recip()));
            }
            last = annotation.and_then(|node| size(&node.output));
            if node
                .downcast_ref()
                .is_some_and(SpillingJoinExec::can_replace)
            {
                demand.builds.push((at, build));
            } else if algorithm.is_some() {
                demand.fixed += build.map_or(0.0, |build| build.high().table_bytes());
            } else if node
                .downcast_ref::<AggregateExec>()
                .is_some_and(|stage| !stage.group_expr().is_empty())
            {
                // The grouping's partial and final stages each hold the groups.
                demand.spillable += last.map_or(f64::INFINITY, |groups| 2.0 * groups.table_bytes());
            }
            Ok(node)
        })?;
        Ok(demand)
    }
}

/// Divides `total` bytes among joins with these `needs`. It meets the smallest needs first, and
/// splits the rest evenly among the joins that cannot fit. Any remainder is added to every budget
/// that meets its need, as room for error: the pool gives it to the first join that asks. An
/// unknown need counts as large.
fn budgets(total: f64, needs: &[Option<f64>]) -> Vec<f64> {
    // Even a join that is expected to be tiny gets something, in case it is not.
    let floor = total / 64.0 / needs.len() as f64;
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
    // A join that fits may be a little larger than its estimate, and should not spill for that. So
    // it gets at least a quarter more.
    let with_room = |(at, budget): (usize, f64)| match budget >= need(at) {
        true => (budget + left.max(budget / 4.0)).min(total),
        false => budget,
    };
    budgets.into_iter().enumerate().map(with_room).collect()
}

#[cfg(test)]
mod tests {
    use super::budgets;

    #[test]
    fn joins_share_the_pool_and_small_ones_fit_with_room() {
        let budgets = budgets(100.0, &[Some(500.0), Some(10.0), None, Some(40.0)]);
        assert_eq!(budgets, [25.0, 12.5, 25.0, 50.0]);
    }

    #[test]
    fn what_is_left_over_is_offered_to_all() {
        assert_eq!(budgets(100.0, &[Some(10.0), Some(20.0)]), [80.0, 90.0]);
    }

    #[test]
    fn a_lone_join_gets_everything() {
        assert_eq!(budgets(100.0, &[Some(1.0)]), [100.0]);
        assert_eq!(budgets(100.0, &[Some(1e9)]), [100.0]);
    }
}
