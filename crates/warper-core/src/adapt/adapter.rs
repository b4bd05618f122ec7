use std::collections::BTreeSet;
use std::sync::Arc;

use super::backoff::Backoff;
use super::coverage::CoverageWindow;
use super::data_drift::DataSignals;
use super::detector::Detector;
use super::past_models::PastModels;
use super::pool::{Label, Origin, Pool, Record, Serial};
use super::synthesis::QuerySynthesis;
use super::{AdaptOptions, Calibrated, Generator};
use crate::{Example, Featurizer, Learner, Query, TableId, gmq};

/// The fewest held-out real queries on which a model may be published. Arbitrary.
pub(super) const MIN_HELD_OUT: usize = 3;

/// Keeps one model accurate while its workload and data drift.
///
/// Tell it of queries and data changes as they happen, call [`Self::step`] now and then, and serve
/// estimates from [`Self::model`]. The same calls with the same seed give the same models.
pub struct Adapter<M> {
    pub(super) options: AdaptOptions,
    pub(super) published: Arc<Calibrated<M>>,
    /// The model in training. It keeps its progress even if a few unlucky queries stop it from
    /// being published.
    pub(super) candidate: M,
    pub(super) past_models: PastModels<M>,
    pub(super) pool: Pool,
    pub(super) detector: Detector,
    pub(super) backoff: Backoff,
    pub(super) coverage: CoverageWindow,
    pub(super) signals: DataSignals,
    pub(super) synthesis: QuerySynthesis,
    pub(super) data_drifted: bool,
    /// The first arrival that the detector has not judged, and how many have arrived since.
    pub(super) unjudged: (Serial, usize),
    /// The latest unjudged arrivals that no model has been trained on. Only these are a fair test.
    pub(super) unseen: BTreeSet<Serial>,
    /// Whether the candidate was published because it did better on the unseen arrivals.
    pub(super) replaced: bool,
    pub(super) arrivals_since_step: usize,
    pub(super) label_credit: f64,
    pub(super) generation_credit: f64,
}

impl<M: Learner> Adapter<M> {
    /// Starts from a model with no training set. The model is expected to be exact, so any error is
    /// a reason to adapt.
    pub fn new(model: M, options: AdaptOptions) -> Self {
        Self {
            published: Arc::new(Calibrated::new(model.clone(), &[], &[])),
            candidate: model,
            past_models: PastModels::default(),
            pool: Pool::default(),
            detector: Detector::new(options.threshold, options.gamma),
            backoff: Backoff::default(),
            coverage: CoverageWindow::default(),
            signals: DataSignals::default(),
            synthesis: QuerySynthesis::new(options.seed),
            data_drifted: false,
            unjudged: (0, 0),
            unseen: BTreeSet::new(),
            replaced: false,
            arrivals_since_step: 0,
            label_credit: 0.0,
            generation_credit: 0.0,
            options,
        }
    }

    /// Says what the model was trained on, and measures its usual error on `held_out`.
    pub fn with_training(self, training: Vec<Example>, held_out: &[Example]) -> Self {
        let mut adapter = self.with_pool(Pool::of_training(training));
        adapter.published = Arc::new(Calibrated::new(adapter.candidate.clone(), held_out, &[]));
        adapter.detector.expected = gmq(&adapter.candidate, held_out).map_or(0.0, f64::ln);
        adapter
    }

    /// Resumes from a pool that [`Self::pool`] gave.
    ///
    /// Stored queries lose their evaluators. A query that the model cannot answer without its
    /// evaluator is dropped, since its error would be mistaken for the model's usual error and hide
    /// a drift.
    pub fn with_pool(mut self, pool: Pool) -> Self {
        self.pool = pool;
        let model = &self.candidate;
        (self.pool).retain(|r| !r.query.lacks_evaluator() || model.estimate(&r.query).is_some());
        self.pool.trim(self.options.window, self.options.pool_size);
        self.unjudged = (self.pool.next_serial(), 0);
        self.unseen.clear();
        let held_out = self.publish(self.candidate.clone());
        self.detector.expected = held_out.map_or(0.0, f64::ln);
        if self
            .pool
            .records()
            .any(|r| matches!(r.label, Label::Stale(_)))
        {
            self.data_drifted = true;
            self.detector.start();
        }
        self
    }

    /// Uses `featurizer` in the networks and the picker, not features inferred from the pool.
    pub fn with_featurizer(mut self, featurizer: Arc<dyn Featurizer>) -> Self {
        self.synthesis.declared = Some(featurizer);
        self
    }

    /// Adds a generator to those that the options name.
    pub fn with_generator(mut self, generator: Arc<dyn Generator>) -> Self {
        self.synthesis.custom.push(generator);
        self
    }

    /// The published model. Its ranges can change in a step that publishes no new one.
    pub fn model(&self) -> Arc<Calibrated<M>> {
        Arc::clone(&self.published)
    }

    /// The queries seen and generated. They hold literals, so they are as sensitive as the data.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Notes a real query, with its count if running it gave one.
    pub fn observe(&mut self, query: Query, rows: Option<f64>) {
        if !self.pool.contains(&query) {
            self.unseen.insert(self.pool.next_serial());
        }
        if self.unseen.len() > self.options.window {
            self.unseen.pop_first();
        }
        self.pool.add(
            query,
            Label::counted(rows).unwrap_or(Label::Unknown),
            Origin::Arrival,
        );
        self.unjudged.1 += 1;
        self.arrivals_since_step += 1;
        if self.pool.exceeds(self.options.pool_size.saturating_mul(2)) {
            self.pool.trim(self.options.window, self.options.pool_size);
        }
    }

    /// Notes that a `fraction` of `table`'s rows are new, changed or gone. Small changes add up,
    /// until the labels of the table's queries go stale.
    pub fn data_changed(&mut self, table: &TableId, fraction: f64) {
        if self
            .signals
            .report(table, fraction, self.options.changed_rows)
        {
            self.pool.invalidate(table);
            self.backoff = Backoff::default();
            self.data_drifted = true;
            self.detector.start();
        }
    }

    /// Forgets every query on `table`, as when it is dropped or its schema changes.
    pub fn forget(&mut self, table: &TableId) {
        self.signals.report(table, 1.0, 0.0);
        self.pool
            .retain(|record| record.query.relations.iter().all(|r| r.table != *table));
    }

    /// Moves to a new base model, such as a rebuilt sketch. `plain` is that base with nothing
    /// learned, and `carried` adds what was learned on the old base. Training continues from
    /// `carried`, but `carried` is published only if fresh held-out queries show it to be no worse
    /// than `plain`. Returns whether it was published.
    pub fn rebase(&mut self, plain: M, carried: M) -> bool {
        let keep = self.is_no_worse(&carried, &plain);
        self.publish(if keep { carried.clone() } else { plain });
        self.candidate = carried;
        self.past_models = PastModels::default();
        if !keep {
            self.detector.start();
        }
        keep
    }

    pub(super) fn is_no_worse(&self, challenger: &M, incumbent: &M) -> bool {
        let held_out = self.held_out(Record::is_real);
        held_out.len() >= MIN_HELD_OUT && gmq(challenger, &held_out) <= gmq(incumbent, &held_out)
    }

    /// Publishes `model` with ranges from its held-out errors, and returns their GMQ.
    pub(super) fn publish(&mut self, model: M) -> Option<f64> {
        let (real, generated) = (
            self.held_out(Record::is_real),
            self.held_out(|r| !r.is_real()),
        );
        let error = gmq(&model, &real);
        let calibrated = Calibrated::new(model, &real, &generated);
        let scales = calibrated.scales_for(&self.coverage);
        self.published = Arc::new(calibrated.with_scales(scales));
        error
    }

    /// Rescales the published ranges by how well they covered `arrivals`, which no model has seen
    /// and which come newest first.
    pub(super) fn check_ranges(&mut self, arrivals: &[Example]) {
        for arrival in arrivals.iter().rev() {
            if let Some(outcome) = self.published.outcome(arrival) {
                self.coverage.push(arrival.query.relations.len(), outcome);
            }
        }
        let scales = self.published.scales_for(&self.coverage);
        if scales != self.published.scales() {
            self.published = Arc::new(Calibrated::clone(&self.published).with_scales(scales));
        }
    }

    pub(super) fn held_out(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Example> {
        let held_out = self.pool.present().filter(|(_, r)| r.held_out && wanted(r));
        held_out
            .filter_map(|(_, record)| record.example())
            .collect()
    }
}
