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

/// The share of a finite pool that an index may take. Arbitrary: a smaller one costs only passes.
const POOL_SHARE: f64 = 0.5;

/// The most memory that an index takes while it is built, over that of its rows.
const INDEX_PEAK: f64 = 4.0;

/// Rows that look for their neighbours are indexed only if the others are this many times more.
/// Streamed, they are done with one after another, and give no pair too many. Arbitrary.
const MIN_STREAMED_RATIO: f64 = 2.0;

/// A join that the similarity join could run.
struct Candidate {
    nearest: Option<Nearest>,
    metric: Metric,
    threshold: f64,
    is_keyed: bool,
}

impl Chooser<'_> {
    /// How to run a join on a distance, or one whose nearest pairs alone are `wanted`. `None` leaves
    /// it to the rules for other joins.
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
        // Only streamed rows can each skip the segments that are beyond their own neighbours.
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
        // DataFusion's join on an underestimate would be slow, so it must win on the upper bounds.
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
        // Most joins have neither a filter nor a ranking above them.
        let has_no_filter =
            (node.downcast_ref::<HashJoinExec>()).is_some_and(|join| join.filter.is_none());
        if has_no_filter && !wanted.is_ranking() {
            return None;
        }
        // Either input may become the build side, whose batches are made one.
        if (node.children().iter()).any(|input| has_narrow_dictionary(&input.schema())) {
            return None;
        }
        let join = as_nested_loop(node)?;
        let options = self
            .context
            .config_options()
            .extensions
            .get::<WarperOptions>();
        // If either side will do, the smaller has fewer pairs to give.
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

    /// A hash join may prune its probe side's scan, so another plan must be able to take over from
    /// this one. It also needs fewer passes if its build side does not fit.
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

    /// How far a row's last neighbour among `others` usually is, and the share of pairs that pruning
    /// at that distance leaves.
    fn predict(&self, nearest: &Nearest, others: &RowEstimate) -> Option<(f64, f64)> {
        let (query, rows) = (others.subplan.as_ref()?.to_query(), others.estimate?.rows);
        let model = self.statement.vectors.of_tables(&query, nearest.metric)?;
        let distance = model.distance_holding(nearest.count as f64 / rows.max(1.0));
        Some((distance, model.sketch().unpruned_share(distance)))
    }

    /// The join's rows, had it no threshold, at their upper bound.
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

    /// `join` is a nested loop, whose sides `choice` may have swapped.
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

/// Whether the join's filter, or the order that is `wanted` of it, has a distance.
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

/// The nested loop that gives the rows of `node`, if that is a join that one can stand in for.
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
