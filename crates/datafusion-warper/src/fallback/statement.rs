//! What a running plan knows of its statement, and how it gets another plan.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use warper_core::fingerprint;
use warper_exec::Stop;

use super::{History, Terms, Verdict};
use crate::cluster::Cluster;
use crate::observe::Run;
use crate::operator::Plan;
use crate::plan::{CountOverflow, Counts, PlanEvent, Progress, TimingKey};
use crate::shapes::Shape;

/// What DataFusion's plan is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To give the result after Warper's plan has failed. It uses none of Warper's operators.
    Retry,
    /// To be timed against Warper's plan, or to take over from it. It keeps Warper's operators, so
    /// that the two plans differ only in the choices that come from estimates.
    Trial,
}

/// Plans the statement's query again.
#[async_trait]
pub(crate) trait OtherPlans: Send + Sync {
    async fn stock(&self, purpose: Purpose) -> Result<Plan>;

    /// A plan that is clearly cheaper than the rest of the `running` one, if there is one.
    async fn better(&self, running: &Plan, progress: Progress) -> Option<Replacement>;
}

pub(crate) struct Replacement {
    pub plan: Plan,
    /// The row counts that the new plan is based on.
    pub counts: Arc<Counts>,
    pub why: String,
}

/// How much planning a statement has had.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Planning was skipped, since it would cost more than it could save.
    Spared,
    /// The statement was planned in full. `stock_work` is the expected cost of the joins in
    /// DataFusion's plan, and of the other work that the plan saves. `scanning` is the cost
    /// of the scans.
    Full { stock_work: f64, scanning: f64 },
    /// The plan lacked estimates, or follows a switch or a verdict against Warper's plan. Its run
    /// is not typical of its shape, and is not recorded.
    Unusual,
}

pub(crate) struct Fallback {
    pub plans: Box<dyn OtherPlans>,
    pub history: Arc<History>,
    pub key: TimingKey,
    pub shape: Arc<Shape>,
    pub effort: Effort,
    pub may_try: bool,
    /// Whether the plan may use the column cache. The cache skips no pages, so the plan may fail on
    /// rows that DataFusion's plan would not read.
    pub uses_cache: bool,
    /// Set if the plan may be replaced as it runs.
    pub allowance: Option<Terms>,
    /// What Warper has done to the logical plan, in words.
    pub changes: String,
    pub run: Option<Arc<Run>>,
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Fallback")
    }
}

impl Fallback {
    /// Whether a retry would fail in the same way: the query was cancelled, a worker is gone, or
    /// the rows are too many to count.
    pub(super) fn is_final(&self, error: &DataFusionError) -> bool {
        matches!(error.find_root(), DataFusionError::ExecutionJoin(_))
            || CountOverflow::caused(error)
            || Stop::has_caused(error)
            || (self.cluster.as_ref()).is_some_and(|cluster| cluster.has_lost_worker(error))
    }

    pub(super) fn decide(&self, verdict: Verdict, kind: &'static str, detail: String) {
        self.history.decide(self.key, verdict);
        self.tell(kind, detail);
    }

    /// Records that the plan was replaced after its joins had done this much `work`.
    pub(super) fn switched(&self, replacement: &Replacement, work: f64) {
        self.shape.switched();
        if matches!(self.effort, Effort::Spared) {
            self.shape.ran_spared(work);
        }
        self.history
            .counted(self.key, Arc::clone(&replacement.counts));
        self.tell("switched", replacement.why.clone());
    }

    pub(super) fn worked(&self, work: f64) {
        match self.effort {
            Effort::Spared => self.shape.ran_spared(work),
            Effort::Full {
                stock_work,
                scanning,
            } => self.shape.ran_planned(work, stock_work, scanning),
            Effort::Unusual => {}
        }
    }

    fn tell(&self, kind: &'static str, detail: String) {
        if let Some(run) = &self.run {
            let identity = fingerprint(&(self.key, kind));
            run.tell(PlanEvent {
                kind,
                detail,
                identity,
            });
        }
    }
}
