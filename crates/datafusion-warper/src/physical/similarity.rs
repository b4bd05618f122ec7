use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use warper_exec::{SimilarityJoinExec, SimilarityOptions};

use super::choose::{Choice, Chooser, Sizes};
use crate::cost::Distance;
use crate::operator::{JoinAlgorithm, Plan};
use crate::options::Decision;
use crate::plan::AnnotatedNode;

/// The share of a finite pool that an index may take. Arbitrary: a smaller one costs only passes.
const POOL_SHARE: f64 = 0.5;

impl Chooser<'_> {
    /// How to run a nested loop on a distance: as a similarity join, unless its inputs are tiny.
    pub(super) fn similarity_join(
        &self,
        node: &Plan,
        annotation: Option<&mut AnnotatedNode>,
    ) -> Option<Choice> {
        let choices = self.statement.choices;
        let join = node
            .downcast_ref::<NestedLoopJoinExec>()
            .filter(|_| choices.similarity_join)?;
        let predicate = SimilarityJoinExec::predicate_of(join)?;
        let sized = annotation.and_then(|join| Some((Sizes::new(join, Decision::JoinType)?, join)));
        let Some((sizes, annotation)) = sized else {
            return Some(Choice {
                swap: false,
                algorithm: JoinAlgorithm::BlockedSimilarity,
            });
        };
        let swap = choices.side
            && !annotation.kept
            && self.context.config_options().optimizer.join_reordering
            && self.buffers_larger_side(annotation, sizes);
        let unpruned_share = annotation.output.subplan.as_ref().and_then(|subplan| {
            (self.statement.vectors).unpruned_share(
                &subplan.to_query(),
                predicate.metric,
                predicate.threshold,
            )
        });
        let distance = Distance {
            metric: predicate.metric,
            unpruned_share,
        };
        // A nested loop on an underestimate would be slow, so it must win on the upper bounds.
        let Sizes {
            build,
            probe,
            output,
        } = sizes.swapped(swap);
        let ways =
            (self.statement.costs).distance_joins(distance, [build.high(), probe.high()], output);
        let ways = ways.map(|(way, cost)| (JoinAlgorithm::of_strategy(way), cost));
        self.explain_costs(annotation, ways);
        Some(Choice {
            swap,
            algorithm: ways[0].0,
        })
    }

    pub(super) fn as_similarity_join(&self, node: Plan, algorithm: JoinAlgorithm) -> Result<Plan> {
        let Some((join, strategy)) = node
            .downcast_ref::<NestedLoopJoinExec>()
            .zip(algorithm.strategy())
        else {
            return Ok(node);
        };
        let memory = self.statement.memory;
        let limit = memory.limit.filter(|_| memory.spills);
        let budget = limit.map_or(usize::MAX, |limit| (limit as f64 * POOL_SHARE) as usize);
        Ok(Arc::new(SimilarityJoinExec::try_new(
            join,
            SimilarityOptions { strategy, budget },
        )?))
    }
}
