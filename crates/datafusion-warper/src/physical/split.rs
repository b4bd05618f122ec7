//! A cluster's planner splits the finished plan, and knows which of DataFusion's joins may have
//! their inputs spread over tasks. It would spread both inputs of a join that it does not know, and
//! lose rows. So it is shown DataFusion's join under a note, and ours comes back afterwards.

use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use warper_exec::{StandIn, tracks_build_rows};

use super::choose::{Choice, Chooser};
use crate::fallback::Retrying;
use crate::operator::{JoinAlgorithm, JoinView, Plan, Wrapper};
use crate::plan::AnnotatedNode;

/// One plan's way through a cluster's planner.
#[derive(Default)]
pub(crate) struct Split {
    /// `EXPLAIN` shows a plan as it is before it is split.
    pub(super) is_only_shown: bool,
    /// `EXPLAIN ANALYZE` is split with its query, which leaves no place for a retry.
    is_analyzed: bool,
    /// It must run on the coordinator, above all stages.
    retrying: OnceLock<Retrying>,
}

impl Split {
    pub fn of(plan: &LogicalPlan) -> Self {
        Self {
            is_only_shown: matches!(plan, LogicalPlan::Explain(_)),
            is_analyzed: matches!(plan, LogicalPlan::Analyze(_)),
            retrying: OnceLock::new(),
        }
    }

    pub(super) fn hand_over(&self, query: Plan, retrying: Option<Retrying>) -> Result<Plan> {
        if let Some(retrying) = retrying.filter(|_| !self.is_analyzed) {
            self.retrying.get_or_init(|| retrying);
        }
        let handed = query.transform_up(|node| {
            // That planner would swap such a nested loop, so ours stays, and gets one task.
            let stays = JoinView::of(node.as_ref())
                .is_none_or(|join| join.on.is_empty() && tracks_build_rows(join.join_type));
            Ok(match StandIn::of(node.as_ref())?.filter(|_| !stays) {
                Some((own, stock)) => Transformed::yes(own.around(stock)?),
                None => Transformed::no(node),
            })
        });
        Ok(handed?.data)
    }

    pub fn take_back(&self, split: Plan) -> Result<Plan> {
        let plan = with_stand_ins(split)?;
        match self.retrying.get() {
            Some(retrying) => retrying.clone().around(plan),
            None => Ok(plan),
        }
    }
}

impl Wrapper for StandIn {
    const NAME: &'static str = "StandInExec";
}

/// `plan` with our joins back in their places.
pub(crate) fn with_stand_ins(plan: Plan) -> Result<Plan> {
    let restored = plan.transform_up(|node| {
        Ok(match <StandIn as Wrapper>::of(node.as_ref()) {
            Some(note) => Transformed::yes(note.wrapper.replace(Arc::clone(&note.input), false)),
            None => Transformed::no(node),
        })
    });
    Ok(restored?.data)
}

impl Chooser<'_> {
    /// Whether every task may have the whole build side. It may not if the join gives build rows
    /// by whether they matched, which no one task can tell.
    pub(super) fn may_broadcast(&self, join_type: JoinType, swap: bool) -> bool {
        let join_type = if swap { join_type.swap() } else { join_type };
        self.statement.split.is_none() || !tracks_build_rows(join_type)
    }

    /// A cluster holds a broadcast in memory and cannot spill it. So where nothing is retried, no
    /// estimate may choose one.
    pub(super) fn must_fit_broadcasts(&self) -> bool {
        self.statement.split.is_some() && !self.statement.retry.is_possible()
    }

    /// `choice`, or the nearest to it that several tasks can run.
    pub(super) fn fit_to_cluster(
        &self,
        node: &Plan,
        annotation: Option<&mut AnnotatedNode>,
        mut choice: Choice,
    ) -> Choice {
        let Some(join) = JoinView::of(node.as_ref()).filter(|_| self.statement.split.is_some())
        else {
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
