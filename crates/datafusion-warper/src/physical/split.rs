//! A cluster's planner splits the finished plan, and knows which of DataFusion's joins may have
//! their inputs spread over tasks. It would spread both inputs of a join that it does not know, and
//! lose rows. So it is shown DataFusion's join under a note, and ours comes back afterwards.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use warper_exec::{StandIn, tracks_build_rows};

use crate::fallback::Retrying;
use crate::operator::{JoinView, Plan, Wrapper};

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
        if let Some(retrying) = retrying
            && !self.is_analyzed
        {
            self.retrying.get_or_init(|| retrying);
        }
        let handed = query.transform_up(|node| {
            // That planner would swap such a nested loop, so ours stays, and gets one task.
            let stays = JoinView::of(node.as_ref())
                .is_none_or(|join| join.on.is_empty() && tracks_build_rows(join.join_type));
            Ok(match StandIn::of(node.as_ref())? {
                Some((own, stock)) if !stays => Transformed::yes(own.around(stock)?),
                _ => Transformed::no(node),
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
