//! The hybrid model, which corrects the sketches, and the queries that it adapts to.
//!
//! A sub-plan *arrives* when a query first reports it. The adapter keeps those in its *pool*.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use warper_core::{Adapter, Annotator, Pool, Query, TableId};
use warper_models::Hybrid;
use warper_scan::Sketches;

use super::due::ARRIVALS_PER_STEP;
use crate::config::Config;
use crate::plan::RowKey;
use crate::snapshot::Snapshot;

/// The samples are redrawn for the workload less and less often, but at least once in this many
/// arrivals.
const MAX_ARRIVALS_PER_FOCUS: usize = 2560;
/// How many sub-plans are remembered, so that a repeated query arrives only once.
const MAX_ARRIVED: usize = 16_384;

pub(super) struct HybridLearning {
    adapter: Adapter<Hybrid>,
    arrived: HashSet<RowKey>,
    arrivals_since_step: usize,
    /// To *focus* is to draw the samples again, in favour of the rows that the workload asks for.
    arrivals_since_focus: usize,
    arrivals_per_focus: usize,
}

/// What one step of adaptation has done.
#[derive(Default)]
pub(super) struct StepOutcome {
    pub labels: usize,
    pub has_new_model: bool,
}

impl HybridLearning {
    pub fn new(config: &Config) -> Self {
        Self::resume(
            Hybrid::new(Arc::new(Sketches::default())),
            Pool::default(),
            config,
        )
    }

    pub fn resume(model: Hybrid, pool: Pool, config: &Config) -> Self {
        Self {
            adapter: Adapter::new(model, config.adapt.clone()).with_pool(pool),
            arrived: HashSet::default(),
            arrivals_since_step: 0,
            arrivals_since_focus: 0,
            arrivals_per_focus: ARRIVALS_PER_STEP,
        }
    }

    pub fn pool(&self) -> &Pool {
        self.adapter.pool()
    }

    pub fn to_safetensors(&self) -> Vec<u8> {
        self.adapter.model().inner().to_safetensors()
    }

    pub fn put_model_in(&self, draft: &mut Snapshot) {
        draft.model = Some(self.adapter.model());
    }

    /// Remembers the sub-plan with this key, and says whether it is new.
    pub fn note_arrival(&mut self, key: RowKey) -> bool {
        if self.arrived.len() >= MAX_ARRIVED {
            self.arrived.clear();
        }
        self.arrived.insert(key)
    }

    pub fn observe(&mut self, query: Query, rows: Option<f64>) {
        self.adapter.observe(query, rows);
        self.arrivals_since_step += 1;
        self.arrivals_since_focus += 1;
    }

    pub fn data_changed(&mut self, table: &TableId, share: f64) {
        self.adapter.data_changed(table, share);
        self.arrived.clear();
        self.arrivals_per_focus = ARRIVALS_PER_STEP;
    }

    /// Forgets the queries on `table`, and what the model has learned from them.
    pub fn forget(&mut self, table: &TableId, draft: &mut Snapshot) {
        // The correction's weights cannot be told apart by table, so it is trained anew.
        if self.pooled_tables().any(|pooled| pooled == table) {
            let untrained = || Hybrid::new(Arc::clone(&draft.sketches) as _);
            self.adapter.rebase(untrained(), untrained());
            self.put_model_in(draft);
        }
        self.adapter.forget(table);
    }

    /// Moves the model onto the draft's new sketches. Its correction was learned from the errors of
    /// the old samples, so it stays only if it still helps.
    pub fn rebase(&mut self, draft: &mut Snapshot) {
        let base = &draft.sketches;
        let carried = self.adapter.model().inner().on(Arc::clone(base) as _);
        self.adapter
            .rebase(Hybrid::new(Arc::clone(base) as _), carried);
        self.put_model_in(draft);
    }

    /// Says whether enough sub-plans have arrived for a step. If so, their count starts again.
    pub fn take_due_step(&mut self) -> bool {
        let is_due = self.arrivals_since_step >= ARRIVALS_PER_STEP;
        if is_due {
            self.arrivals_since_step = 0;
        }
        is_due
    }

    /// Says whether the samples should be focused now. If so, the next time is twice as far off.
    pub fn take_due_focus(&mut self) -> bool {
        let is_due =
            self.arrivals_since_focus >= self.arrivals_per_focus && !self.adapter.is_accurate();
        if is_due {
            self.arrivals_since_focus = 0;
            self.arrivals_per_focus = (self.arrivals_per_focus * 2).min(MAX_ARRIVALS_PER_FOCUS);
        }
        is_due
    }

    /// Runs one step of the paper's Algorithm 1, and puts the resulting model into `draft`.
    pub fn step(&mut self, annotator: &dyn Annotator, draft: &mut Snapshot) -> StepOutcome {
        let step = self.adapter.step(annotator);
        // Even a model that is not replaced gets new ranges, from its latest errors.
        self.put_model_in(draft);
        let report = match step {
            Ok(report) => report,
            Err(error) => {
                tracing::warn!(%error, "Warper could not update its model, and keeps the last one");
                return StepOutcome::default();
            }
        };
        if report.published {
            let tables = BTreeSet::from_iter(self.pooled_tables().cloned());
            let gmq = report.held_out_gmq.unwrap_or(1.0);
            let what = format!(
                "published a model after {} labels; held-out GMQ {gmq:.2}",
                report.labels
            );
            Arc::make_mut(&mut draft.journal).drift(
                tables.into_iter().collect(),
                &report.mode.to_string(),
                what,
            );
        }
        StepOutcome {
            labels: report.labels,
            has_new_model: report.published,
        }
    }

    fn pooled_tables(&self) -> impl Iterator<Item = &TableId> {
        let records = self.pool().records();
        records
            .flat_map(|record| &record.query.relations)
            .map(|relation| &relation.table)
    }
}
