use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};
use warper_core::{Metric, Source};
use warper_exec::{
    Nearest, SimilarityJoinExec, SimilarityOptions, Wanted, has_narrow_dictionary, metric_of,
};

use super::algorithm::nested_loop;
use super::choice::{Choice, Chooser, Sizes};
use crate::cost::{Distance, MIN_PRUNED_PAIRS};
use crate::operator::{JoinAlgorithm, Plan};
use crate::options::WarperOptions;
use crate::plan::{AnnotatedNode, RowEstimate};
use crate::simulation::Decision;

/// The fraction of a finite pool that a similarity join's index may take. Arbitrary: a smaller
/// index only means more passes.
const POOL_SHARE: f64 = 0.5;

/// The peak memory of an index while it is built, as a multiple of the bytes of its rows.
const INDEX_PEAK: f64 = 4.0;

/// In a nearest-neighbour join, the side that looks for neighbours becomes the build side only if
/// the other side has this many times more rows. As the probe side, its rows are finished one after
/// another, and give no surplus pairs. Arbitrary.
const MIN_STREAMED_RATIO: f64 = 2.0;

/// A join that the similarity join could run.
struct Candidate {
    nearest: Option<Nearest>,
    metric: Metric,
    threshold: f64,
    is_keyed: bool,
}

impl Chooser<'_> {
    /// Chooses how to run a join on a distance, or a join of which only the nearest pairs are
    /// `wanted`. `None` means that it is treated like any other join.
    pub(super) fn similarity_join(
        &self,
        node: &Plan,
        annotation: Option<&mut AnnotatedNode>,
        wanted: &Wanted,
    ) -> Option<Choice> {
        let sizes = (annotation.as_deref()).and_then(|join| Sizes::new(join, Decision::JoinType));
        let Some(candidate) = self.candidate(node, sizes, wanted) else {
            if let Some(annotation) = annotation
                && self.statement.explain.is_some()
                && measures_distance(node, wanted)
            {
                annotation.reasons.push(self.why_no_kernels().into());
            }
            return None;
        };
        let mut choice = Choice {
            swap: false,
            algorithm: JoinAlgorithm::BlockedSimilarity,
            nearest: candidate.nearest,
            as_of: None,
        };
        let Some((annotation, mut sizes)) = annotation.zip(sizes) else {
            return (!candidate.is_keyed || self.may_replace_hash_join(None)).then_some(choice);
        };
        choice.swap = self.may_swap()
            && !annotation.kept
            && self.indexes_wrong_side(&candidate, annotation, sizes);
        let mut distance = self.distance(&candidate, &annotation.output);
        // Pruning needs the side that looks for neighbours to be the probe side. Only then can each
        // row skip the segments that lie beyond its own neighbours.
        if let Some(nearest) = choice.nearest.as_mut()
            && (nearest.side == JoinSide::Left) == choice.swap
            && sizes.build.rows * sizes.probe.rows >= MIN_PRUNED_PAIRS
            && let Some((expected, share)) =
                self.predict(nearest, &annotation.inputs[usize::from(choice.swap)])
        {
            nearest.expected_distance = Some(expected);
            distance.unpruned_share =
                Some(distance.unpruned_share.map_or(share, |own| own.min(share)));
        }
        let given_share = candidate.nearest.map_or(1.0, |nearest| {
            let seeking = sizes.swapped(nearest.side == JoinSide::Right).build;
            (seeking.rows * nearest.count as f64 / sizes.output.rows.max(1.0)).min(1.0)
        });
        sizes.output = sizes.output.times(given_share);
        let sizes = sizes.swapped(choice.swap);
        if candidate.is_keyed && (annotation.kept || !self.may_replace_hash_join(Some(sizes))) {
            return None;
        }
        // DataFusion's join would be very slow on an underestimate, so compare the costs at the
        // upper bounds.
        let sides = [sizes.build.high(), sizes.probe.high()];
        let costs = self.statement.costs;
        let ways = match candidate.is_keyed {
            true => {
                let pairs = self.pairs_with_equal_keys(&candidate, &annotation.output);
                costs.keyed_distance_joins(distance, sides, pairs, sizes.output)
            }
            false => costs.distance_joins(distance, sides, sizes.output),
        };
        let named = ways.map(|(way, cost)| match way {
            None if candidate.is_keyed => (JoinAlgorithm::BroadcastHash, cost),
            _ => (JoinAlgorithm::of_strategy(way), cost),
        });
        if ways[0].0.is_none() && candidate.is_keyed {
            return None;
        }
        self.explain_costs(annotation, named);
        choice.algorithm = named[0].0;
        if ways[0].0.is_none() {
            choice.nearest = None;
        }
        if choice.nearest.is_some() {
            annotation.output.scale(given_share);
        }
        Some(choice)
    }

    fn candidate(&self, node: &Plan, sizes: Option<Sizes>, wanted: &Wanted) -> Option<Candidate> {
        if !self.statement.choices.similarity_join {
            return None;
        }
        // Leave early for the common case: a hash join without a filter, and with no ranking above
        // it.
        let has_no_filter =
            (node.downcast_ref::<HashJoinExec>()).is_some_and(|join| join.filter.is_none());
        if has_no_filter && !wanted.is_ranking() {
            return None;
        }
        // Either input may become the build side, whose batches are concatenated. That can overflow
        // a dictionary with narrow keys.
        if (node.children().iter()).any(|input| has_narrow_dictionary(&input.schema())) {
            return None;
        }
        let join = as_nested_loop(node)?;
        let options = self
            .context
            .config_options()
            .extensions
            .get::<WarperOptions>();
        // If either side could be the one that looks for neighbours, the smaller side gives fewer
        // pairs.
        let mut sides = [JoinSide::Left, JoinSide::Right];
        sides.rotate_left(usize::from(
            sizes.is_some_and(|s| s.probe.rows < s.build.rows),
        ));
        let nearest = if options.is_none_or(|options| options.nearest) {
            sides
                .into_iter()
                .find_map(|side| Nearest::of(&join, wanted, side))
        } else {
            None
        };
        let (metric, threshold) = SimilarityJoinExec::distance_of(&join, nearest)?;
        // A key that the similarity join cannot use would be tested on every pair.
        let keys = node
            .downcast_ref::<HashJoinExec>()
            .map_or(0, |join| join.on.len());
        (SimilarityJoinExec::keys_of(&join, nearest) >= keys).then_some(Candidate {
            nearest,
            metric,
            threshold,
            is_keyed: keys > 0,
        })
    }

    fn why_no_kernels(&self) -> &'static str {
        if !self.statement.choices.similarity_join {
            "kernels=[not used: they are switched off, or an earlier run failed]"
        } else {
            "kernels=[not used: they need a bound or a rank that prefers near pairs, by a distance between a column of each side; \
            it may be negated, scaled, rounded or taken from 1]"
        }
    }

    /// Whether a similarity join may replace a hash join. The hash join may prune its probe side's
    /// scan and so skip rows that fail, which calls for a retry. The hash join also needs fewer
    /// passes if the build side does not fit in memory.
    fn may_replace_hash_join(&self, sizes: Option<Sizes>) -> bool {
        let fits =
            |sizes: Sizes| INDEX_PEAK * sizes.build.high().bytes() < self.index_budget() as f64;
        let memory = self.statement.memory;
        self.statement.choices.algorithm
            && match sizes {
                _ if !memory.is_limited => sizes.is_some() || self.statement.retry.is_possible(),
                Some(sizes) => memory.limit.is_some() && memory.spills && fits(sizes),
                None => false,
            }
    }

    fn indexes_wrong_side(
        &self,
        candidate: &Candidate,
        annotation: &AnnotatedNode,
        sizes: Sizes,
    ) -> bool {
        let Some(nearest) = candidate.nearest else {
            return self.buffers_larger_side(annotation, sizes);
        };
        let is_right = nearest.side == JoinSide::Right;
        let Sizes {
            build: seeking,
            probe: others,
            ..
        } = sizes.swapped(is_right);
        is_right == (MIN_STREAMED_RATIO * seeking.rows < others.rows)
    }

    fn distance(&self, candidate: &Candidate, output: &RowEstimate) -> Distance {
        let Candidate {
            metric, threshold, ..
        } = *candidate;
        let query = output.subplan.as_ref().map(|subplan| subplan.to_query());
        let vectors = &self.statement.vectors;
        Distance {
            metric,
            unpruned_share: query
                .and_then(|query| vectors.unpruned_share(&query, metric, threshold)),
        }
    }

    /// Predicts the distance from a row to the farthest of its wanted neighbours among `others`.
    /// Also gives the fraction of pairs that pruning at that distance leaves.
    fn predict(&self, nearest: &Nearest, others: &RowEstimate) -> Option<(f64, f64)> {
        let (query, rows) = (others.subplan.as_ref()?.to_query(), others.estimate?.rows);
        let model = self.statement.vectors.of_tables(&query, nearest.metric)?;
        let distance = model.distance_holding(nearest.count as f64 / rows.max(1.0));
        Some((distance, model.sketch().unpruned_share(distance)))
    }

    /// The upper bound of the rows that the join would give without its distance threshold.
    fn pairs_with_equal_keys(&self, candidate: &Candidate, output: &RowEstimate) -> Option<f64> {
        let Candidate {
            metric, threshold, ..
        } = *candidate;
        let (query, rows) = (output.subplan.as_ref()?.to_query(), output.estimate?);
        let share = match threshold.is_finite() {
            true => (self.statement.vectors).share_within(&query, metric, threshold)?,
            false => 1.0,
        };
        (!output.blind && rows.source != Source::Guess).then_some(rows.high / share)
    }

    fn index_budget(&self) -> usize {
        let memory = self.statement.memory;
        match memory.limit {
            Some(limit) if memory.spills => (limit as f64 * POOL_SHARE) as usize,
            _ => usize::MAX,
        }
    }

    /// Turns `join` into a similarity join, if `choice` asks for one. `join` must be a nested loop
    /// whose sides are already swapped as `choice` says.
    pub(super) fn as_similarity_join(&self, join: Plan, choice: Choice) -> Result<Plan> {
        let Some((loops, strategy)) = join.downcast_ref().zip(choice.algorithm.strategy()) else {
            return Ok(join);
        };
        let nearest = (choice.nearest).map(|own| if choice.swap { own.swapped() } else { own });
        let options = SimilarityOptions {
            strategy,
            budget: self.index_budget(),
        };
        Ok(Arc::new(SimilarityJoinExec::try_new_nearest(
            loops, nearest, options,
        )?))
    }
}

/// Whether the join's filter, or the order that is `wanted` of its rows, computes a distance.
fn measures_distance(join: &Plan, wanted: &Wanted) -> bool {
    let is_distance = |part: &PhysicalExprRef| {
        Ok(part
            .downcast_ref::<ScalarFunctionExpr>()
            .is_some_and(|call| metric_of(call.fun()).is_some()))
    };
    let join = as_nested_loop(join);
    let filter = join
        .as_ref()
        .and_then(|join| join.filter())
        .map(|own| own.expression());
    filter
        .into_iter()
        .chain(wanted.order())
        .any(|expr| matches!(expr.exists(is_distance), Ok(true)))
}

/// `node` as an equivalent `NestedLoopJoinExec`, if it is a join that can be written as one.
pub(super) fn as_nested_loop(node: &Plan) -> Option<NestedLoopJoinExec> {
    if let Some(join) = node.downcast_ref::<CrossJoinExec>() {
        let (left, right) = (Arc::clone(&join.left), Arc::clone(&join.right));
        return NestedLoopJoinExec::try_new(left, right, None, &JoinType::Inner, None).ok();
    }
    match node.downcast_ref::<HashJoinExec>() {
        Some(join) => nested_loop(join).ok(),
        None => NestedLoopJoinExecBuilder::from(node.downcast_ref::<NestedLoopJoinExec>()?)
            .build()
            .ok(),
    }
}
