use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_optimizer::PhysicalOptimizerContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use itertools::Itertools;
use warper_exec::{
    DistancePredicate, SimilarityCosts, SimilarityJoinExec, SimilarityOptions, Strategy,
};

use crate::cost::Size;
use crate::physical::{EstimateExec, Input, Planning, with_reasons};
use crate::{Decision, JoinAlgorithm};

type Plan = Arc<dyn ExecutionPlan>;

/// The share of a finite pool that an index may take. Arbitrary: a smaller one costs only passes.
const POOL_SHARE: f64 = 0.5;

/// Replaces a nested loop on a distance by a similarity join, unless its inputs are tiny.
pub(crate) fn choose_join(
    node: Plan,
    planning: &Planning,
    context: &dyn PhysicalOptimizerContext,
) -> Result<Transformed<Plan>> {
    let join = node
        .downcast_ref::<NestedLoopJoinExec>()
        .filter(|_| planning.choose_similarity_join);
    let Some((join, predicate)) =
        join.and_then(|join| Some((join, SimilarityJoinExec::predicate_of(join)?)))
    else {
        return Ok(Transformed::no(node));
    };
    let inputs = [
        Input::read(join.left(), context)?,
        Input::read(join.right(), context)?,
    ];
    // A nested loop on an underestimate would be slow, so it must win on the upper bounds.
    let [left, right] =
        inputs.map(|input| input.size(Decision::JoinType, |estimate| estimate.high));
    let (mut strategy, mut swap, mut reasons) = (Some(Strategy::Blocked), false, Vec::new());
    if let Some((left, right)) = left.zip(right) {
        swap = planning.choose_build_side
            && context.config_options().optimizer.join_reordering
            && right.rows * right.width < left.rows * left.width;
        let sides = if swap { [right, left] } else { [left, right] };
        let ranked = costs(join, &predicate, sides, planning).ranked();
        strategy = ranked[0].0;
        let cores = context.config_options().execution.target_partitions.max(1) as f64;
        let costs = ranked.map(|(way, cost)| {
            format!(
                "{} {:.2} ms",
                JoinAlgorithm::of_strategy(way),
                cost / cores / 1e6
            )
        });
        reasons.extend(
            planning
                .explain
                .then(|| format!("cost=[{}]", costs.iter().format(" < "))),
        );
    }

    let mut node = with_reasons(node, reasons)?;
    let Some((join, strategy)) = node.downcast_ref::<NestedLoopJoinExec>().zip(strategy) else {
        return Ok(Transformed::yes(node));
    };
    if swap {
        node = join.swap_inputs()?;
    }
    let budget = planning
        .memory_limit
        .map_or(usize::MAX, |limit| (limit as f64 * POOL_SHARE) as usize);
    // After a swap, the join is under a projection.
    let replaced = node.transform_down(|node| match node.downcast_ref::<NestedLoopJoinExec>() {
        Some(join) => {
            let join = SimilarityJoinExec::try_new(join, SimilarityOptions { strategy, budget })?;
            Ok(Transformed::new(
                Arc::new(join) as Plan,
                true,
                TreeNodeRecursion::Stop,
            ))
        }
        None => Ok(Transformed::no(node)),
    });
    replaced.data().map(Transformed::yes)
}

fn costs(
    join: &NestedLoopJoinExec,
    predicate: &DistancePredicate,
    [build, probe]: [Size; 2],
    planning: &Planning,
) -> SimilarityCosts {
    let DistancePredicate {
        metric, threshold, ..
    } = *predicate;
    let subject =
        EstimateExec::inputs_of(join).and_then(|(_, landmark)| landmark.output.subject.as_ref());
    SimilarityCosts {
        metric,
        // Each side has the measured column, so it is at most as wide as the narrower.
        width: build.width.min(probe.width),
        build_rows: build.rows,
        probe_rows: probe.rows,
        unpruned_share: subject.and_then(|s| {
            planning
                .vectors
                .unpruned_share(&s.to_query(), metric, threshold)
        }),
    }
}
