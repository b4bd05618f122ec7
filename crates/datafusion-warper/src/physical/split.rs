//! Takes Warper's join operators through a cluster's planner.
//!
//! That planner splits the finished plan into stages, and knows which inputs of DataFusion's joins
//! may be spread over tasks. It would spread both inputs of an unknown join, and lose rows. So it
//! is given the equivalent DataFusion join under a `StandInExec`, and Warper's join is put back
//! afterwards.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use warper_exec::{StandIn, tracks_build_rows};

use crate::fallback::Retrying;
use crate::operator::{JoinView, Plan, Wrapper};

/// The state that is kept while a cluster's planner splits one plan.
#[derive(Default)]
pub(crate) struct Split {
    /// Set for `EXPLAIN`, which shows the plan as it is before the split.
    pub(super) is_only_shown: bool,
    /// Set for `EXPLAIN ANALYZE`. It is split together with its query, which leaves no place for
    /// the fallback node.
    is_analyzed: bool,
    /// The fallback node. It is added after the split, because it must run on the coordinator,
    /// above all stages.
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
            // The cluster's planner would swap a nested loop that tracks its build rows. So
            // Warper's join stays in the plan, and runs as one task.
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

/// Replaces each `StandInExec` in `plan`, and the join below it, by the Warper join that it stands
/// for.
pub(crate) fn with_stand_ins(plan: Plan) -> Result<Plan> {
    let restored = plan.transform_up(|node| {
        Ok(match <StandIn as Wrapper>::of(node.as_ref()) {
            Some(note) => Transformed::yes(note.wrapper.replace(Arc::clone(&note.input), false)),
            None => Transformed::no(node),
        })
    });
    Ok(restored?.data)
}
