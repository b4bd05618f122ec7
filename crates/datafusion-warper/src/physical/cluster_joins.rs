//! Limits each join's side and algorithm to those that are right when a cluster runs it as several tasks.

use datafusion::common::JoinType;
use datafusion::physical_plan::joins::HashJoinExec;
use warper_exec::tracks_build_rows;

use super::choice::{Choice, Chooser};
use crate::operator::{JoinAlgorithm, JoinView, Plan};
use crate::plan::AnnotatedNode;

impl Chooser<'_> {
    /// Whether every task may have a copy of the whole build side. It may not if the join outputs
    /// build rows by whether they matched, since each task sees only a part of the probe side.
    pub(super) fn may_broadcast(&self, join_type: JoinType, swap: bool) -> bool {
        let join_type = if swap { join_type.swap() } else { join_type };
        self.statement.split.is_none() || !tracks_build_rows(join_type)
    }

    /// Whether a broadcast must be known to fit in memory. A cluster cannot spill a broadcast. So
    /// if the statement cannot be retried, an estimate is not enough to choose one.
    pub(super) fn must_fit_broadcasts(&self) -> bool {
        self.statement.split.is_some() && !self.statement.retry.is_possible()
    }

    /// `choice` if several tasks can run it, and otherwise the closest choice that they can run.
    pub(super) fn fit_to_cluster(
        &self,
        node: &Plan,
        annotation: Option<&mut AnnotatedNode>,
        mut choice: Choice,
    ) -> Choice {
        if self.statement.split.is_none() {
            return choice;
        }
        let Some(join) = JoinView::of(node.as_ref()) else {
            return choice;
        };
        let (hash_join, choices) = (node.downcast_ref::<HashJoinExec>(), self.statement.choices);
        let is_free = annotation.as_ref().is_none_or(|join| !join.kept);
        let why_one_task = match choice.algorithm {
            _ if hash_join.is_some_and(|join| join.null_aware) => {
                Some("NOT IN depends on whether any row is NULL")
            }
            JoinAlgorithm::PartitionedHash | JoinAlgorithm::SortMerge => None,
            _ if self.may_broadcast(join.join_type, choice.swap) => None,
            JoinAlgorithm::BroadcastHash => {
                if is_free
                    && choices.algorithm
                    && hash_join.is_some_and(|join| self.may_partition(join))
                {
                    choice.algorithm = JoinAlgorithm::PartitionedHash;
                }
                None
            }
            _ if join.join_type == JoinType::Full => {
                Some("a full join without keys gives the unmatched rows of both sides")
            }
            _ if is_free
                && choices.side
                && self.context.config_options().optimizer.join_reordering =>
            {
                choice.swap = !choice.swap;
                None
            }
            JoinAlgorithm::NestedLoop => None,
            _ => Some("it gives unmatched rows of its build side, and may not swap its sides"),
        };
        if let Some((why, annotation)) = why_one_task.zip(annotation) {
            self.explain(annotation, || format!("tasks=[one: {why}]"));
        }
        choice
    }
}
