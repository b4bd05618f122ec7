//! Decides whether a statement is worth planning. If it is, estimates and rewrites its logical
//! plan.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::admit::{Request, scanning_cost};
use super::wait::ColdTables;
use crate::cost::{PlanningBudget, planning_cost};
use crate::fallback::Verdict;
use crate::plan::{Counts, Retry, TimingKey};
use crate::snapshot::Snapshot;
use crate::stages::{Analysis, Task};
use crate::tables::Table;

/// What planning has decided, before any physical plan is made.
pub(super) struct Decisions {
    pub snapshot: Arc<Snapshot>,
    pub key: TimingKey,
    pub verdict: Verdict,
    /// The row counts from earlier plans of the statement, if one of them was replaced as it ran.
    pub counts: Option<Arc<Counts>>,
    pub cold: ColdTables,
    /// `None` if planning cannot be repaid, and the statement gets DataFusion's plan.
    pub analysis: Option<Analysis>,
}

impl Request<'_> {
    /// Makes the decisions. Gives `None` after any failure, which leaves the statement to
    /// DataFusion.
    pub async fn decide(&self) -> Option<Decisions> {
        let warper = &self.planner.warper;
        let mut decisions = self.recall(warper.snapshot(), ColdTables::default());
        let is_first_plan = !self.explain && decisions.counts.is_none();
        if is_first_plan
            && let Some(is_small) = self.may_spare(&decisions.snapshot)
            && self.shape.spares(planning_cost(self.joins), is_small)
        {
            return Some(decisions);
        }
        if self.joins > 0 || self.explain {
            let (snapshot, statement) = (&decisions.snapshot, self.statement);
            decisions.cold = ColdTables::of(statement, self.session, warper, snapshot).await;
        }
        let mut analysis = self.analyse(&decisions)?;
        if warper.request(&analysis.needs, &decisions.snapshot, self.session)
            && self
                .wait_for_sketches(&decisions.cold, &analysis.needs.tables)
                .await
        {
            decisions = self.recall(warper.snapshot(), decisions.cold);
            analysis = self.analyse(&decisions)?;
        }
        decisions.analysis = Some(analysis);
        Some(decisions)
    }

    /// Looks up the verdict and the row counts from earlier runs of the same statement.
    fn recall(&self, snapshot: Arc<Snapshot>, cold: ColdTables) -> Decisions {
        let key = self.timing_key(&snapshot);
        let (verdict, counts) = self.planner.warper.history().recall(key);
        let counts = match &self.switch {
            Some(switch) => Some(Arc::clone(&switch.counts)),
            None if self.options.replan && self.learn => counts,
            None => None,
        };
        Decisions {
            snapshot,
            key,
            verdict,
            counts,
            cold,
            analysis: None,
        }
    }

    /// `None` if the statement must be planned. Otherwise planning may be skipped, and the value
    /// says whether the tables are too small to repay it.
    ///
    /// Planning may be skipped only if a bad plan can be replaced as it runs. It is never skipped
    /// if the app has its own model, or if a table has no sketch, since Warper learns about such a
    /// table only from planned runs.
    pub fn may_spare(&self, snapshot: &Snapshot) -> Option<bool> {
        if !self.may_switch() || self.planner.warper.models(self.session).are_set() {
            return None;
        }
        let scanning = scanning_cost(&self.tables, snapshot, self.costs)?;
        let is_repaid = PlanningBudget::at_stake(scanning).allows(planning_cost(self.joins));
        // A run reports only the work of its joins. So the history cannot judge a large statement
        // with a window or a subquery.
        let is_large = PlanningBudget::for_saving(scanning).allows(planning_cost(self.joins));
        (!(self.has_analytics && is_large)).then_some(!self.tables.is_empty() && !is_repaid)
    }

    /// Why the statement keeps its written order, if it must.
    pub fn why_as_written(&self, verdict: Verdict) -> Option<&'static str> {
        let may_run_out =
            self.memory.is_limited && !self.memory.spills && self.retry != Retry::Always;
        Some(match verdict {
            Verdict::Reverted => "DataFusion's plan proved faster",
            Verdict::Failed => "Warper's plan failed in an earlier run",
            _ if !self.session.config_options().optimizer.join_reordering => {
                "datafusion.optimizer.join_reordering is false"
            }
            _ if may_run_out => {
                "the pool is finite and joins cannot spill; turn on warper.spill and the disk manager"
            }
            Verdict::Ours => return None,
        })
    }

    fn analyse(&self, decisions: &Decisions) -> Option<Analysis> {
        let _span = tracing::debug_span!("warper.analyse").entered();
        let warper = &self.planner.warper;
        let why_no_sketch = |table: &Table| match warper.config().sketches {
            false => "sketches are switched off",
            true if warper.may_sketch(table) => {
                "it is being made or cannot be read; Warper::prepare waits for it"
            }
            true => "Warper may not read it until allow_scans says so",
        };
        let may_rewrite = self.is_planned && self.why_as_written(decisions.verdict).is_none();
        let task = Task {
            wants_rows: self.is_planned || self.explain,
            rewrite: may_rewrite.then_some(&self.options),
            retry: &self.retry,
            table_rows: Some(&decisions.cold.rows),
            counts: decisions.counts.as_deref(),
            explain: self.explain.then_some(&why_no_sketch),
        };
        let analyse = || warper.analyse(self.statement, self.session, &decisions.snapshot, task);
        let mut analysis = catch_unwind(AssertUnwindSafe(analyse)).ok()?.ok()?;
        (analysis.needs.table_rows).extend(decisions.cold.whole_rows.iter().cloned());
        Some(analysis)
    }
}
