use rand::RngExt;
use rand::seq::SliceRandom;

use super::adapter::MIN_HELD_OUT;
use super::backoff::Backoff;
use super::budget::BudgetedAnnotator;
use super::coverage::CoverageWindow;
use super::detector::{Detector, MIN_EVIDENCE};
use super::focus::favour_large_counts;
use super::impute::impute;
use super::pool::{Label, Origin, Record, Serial};
use super::synthesis::{QuerySynthesis, SynthesisInput};
use super::{Adapter, DriftMode};
use crate::learner::log_error;
use crate::{Annotator, Example, LearnError, Learner, Lesson, Query, gmq};

/// A lone estimate that is off by less than this factor seldom changes a plan. Arbitrary.
const HARMLESS_MISS: f64 = 1.5;

/// How many further queries are generated, to be trained on with imputed counts. They cost no scan.
const IMPUTED_QUERIES: usize = 4000;

/// What one [`Adapter::step`] did.
#[derive(Clone, Debug, Default)]
pub struct StepReport {
    /// The drift that was found, if any.
    pub mode: DriftMode,
    /// Counts asked of the annotator, canaries included.
    pub labels: usize,
    /// Whether an updated model replaced the published one.
    pub published: bool,
    /// The published model's GMQ on recent real queries that no model was trained on.
    pub held_out_gmq: Option<f64>,
    /// The generators' candidates, picked or not.
    pub generated: Vec<Query>,
}

impl<M: Learner> Adapter<M> {
    /// One invocation of the paper's Algorithm 1. After an error the published model is unchanged.
    pub fn step(&mut self, annotator: &dyn Annotator) -> Result<StepReport, LearnError> {
        self.options.check()?;
        let mut budget = self.open_budget(annotator);
        let mode = self.detect(&mut budget);
        let mut report = StepReport {
            mode,
            ..StepReport::default()
        };
        let skips = mode.any() && (self.backoff.skips() || self.is_accurate());
        if mode.any() && !skips {
            if (mode.data || mode.few_queries || mode.few_labels) && budget.left() > 0 {
                let (synthesis, input) = self.synthesis();
                synthesis.update_networks(input, mode.few_queries)?;
                if self.annotate_real(mode, &mut budget) {
                    report.generated = self.annotate_generated(&mut budget);
                }
            }
            report.published = self.update_and_validate(mode, !report.generated.is_empty())?;
        }
        report.published |= std::mem::take(&mut self.replaced);
        report.held_out_gmq = gmq(&*self.published, &self.held_out(Record::is_real));
        if skips
            && report
                .held_out_gmq
                .is_some_and(|gmq| !self.exceeds_threshold(gmq))
        {
            self.detector.note_gain(mode, 0.0);
        }
        report.labels = budget.spent;
        self.label_credit -= budget.spent as f64;
        self.pool.trim(self.options.window, self.options.pool_size);
        tracing::debug!(%mode, report.labels, report.published, report.held_out_gmq, "adapted");
        Ok(report)
    }

    /// Whether the published model misses its held-out queries by too little to change a plan.
    /// Steps then count and train nothing, unless they are `periodic`.
    pub fn is_accurate(&self) -> bool {
        let held_out = self.held_out(Record::is_real);
        let errors = held_out.iter().map(|example| {
            log_error(&*self.published, example).filter(|error| *error < HARMLESS_MISS.ln())
        });
        !self.options.periodic
            && held_out.len() >= MIN_EVIDENCE
            && (errors.sum::<Option<f64>>())
                .is_some_and(|sum| !self.exceeds_threshold((sum / held_out.len() as f64).exp()))
    }

    /// An error too small to count as a drift is too small to change a plan.
    fn exceeds_threshold(&self, gmq: f64) -> bool {
        gmq.ln() > self.options.threshold
    }

    fn open_budget<'a>(&mut self, annotator: &'a dyn Annotator) -> BudgetedAnnotator<'a> {
        let options = &self.options;
        let arrivals = std::mem::take(&mut self.arrivals_since_step) as f64;
        let most = options.max_labels as f64;
        self.label_credit = (self.label_credit + arrivals * options.labels_per_arrival).min(most);
        self.generation_credit =
            self.generation_credit.fract() + arrivals * options.generated_per_arrival;
        BudgetedAnnotator::new(annotator, self.label_credit as usize, options.max_seconds)
    }

    /// The paper's `det_drft`.
    fn detect(&mut self, budget: &mut BudgetedAnnotator<'_>) -> DriftMode {
        let wanted = self.options.canaries.min(budget.left() / 4);
        let tolerance = self.options.changed_rows;
        let (asked, moved) =
            self.signals
                .check_canaries(&self.pool, budget.annotator, wanted, tolerance);
        budget.spent += asked;
        moved.iter().for_each(|table| self.data_changed(table, 1.0));

        // Held-out arrivals are a fair sample, so they are counted first and bypass the picker.
        let held_out = self
            .pool
            .present()
            .rev()
            .filter(|(_, r)| r.held_out && r.needs_label());
        let held_out = held_out
            .map(|(serial, _)| serial)
            .take(budget.left().div_ceil(4));
        self.annotate(held_out.collect(), budget);

        let new_workload = self.judge_arrivals();
        self.data_drifted &= self.detector.adapting;
        if !self.detector.adapting && !self.options.periodic {
            return DriftMode::default();
        }
        self.synthesis.refresh(&self.pool, new_workload);
        let data = self.data_drifted
            && self
                .pool
                .records()
                .any(|r| matches!(r.label, Label::Stale(_)));
        // Changed data also explains a rise in error. In that case the workload counts as changed
        // only if the queries themselves look different.
        let (synthesis, input) = self.synthesis();
        let workload = !data || synthesis.workload_moved(input);
        let uncounted = self
            .pool
            .present()
            .filter(|(_, r)| r.label == Label::Unknown)
            .count();
        let Detector {
            arrivals, gamma, ..
        } = self.detector;
        let arrivals = arrivals + self.unjudged.1;
        let few_labels = uncounted > 0 && arrivals.saturating_sub(uncounted) < gamma;
        DriftMode {
            data,
            few_queries: workload && arrivals < gamma,
            few_labels,
            adequate: workload && arrivals >= gamma && !few_labels,
        }
    }

    /// Judges the models on new arrivals. Says whether a new workload began.
    fn judge_arrivals(&mut self) -> bool {
        let (first, arrivals) = self.unjudged;
        let latest = self
            .pool
            .since(first)
            .rev()
            .filter(|(_, r)| r.origin == Origin::Arrival);
        let latest: Vec<_> = latest
            .filter_map(|(_, r)| r.example())
            .take(self.options.window)
            .collect();
        let errors: Vec<_> = latest
            .iter()
            .filter_map(|e| log_error(&*self.published, e))
            .collect();
        if errors.len() < MIN_EVIDENCE {
            return false;
        }
        let recalled = self
            .past_models
            .clearly_better(&self.candidate, &latest, self.options.threshold)
            .cloned();
        let shifted = self.detector.adapting && self.synthesis.arrivals_moved(&self.pool, first);
        let new_workload = self.detector.judge(&errors, shifted || recalled.is_some());
        if new_workload {
            self.pool.start_present_at(first);
            (self.backoff, self.coverage) = (Backoff::default(), CoverageWindow::default());
            self.past_models
                .put(self.candidate.clone(), self.options.recall);
        }
        if let Some(model) = recalled {
            self.candidate = model;
        }
        let unseen = self.take_unseen();
        if !new_workload {
            self.check_ranges(&unseen);
        }
        // A few unlucky held-out queries would otherwise keep a better model back for many steps.
        if unseen.len() >= MIN_EVIDENCE
            && gmq(&self.candidate, &unseen) < gmq(&*self.published, &unseen)
        {
            self.publish(self.candidate.clone());
            self.replaced = true;
        }
        self.detector.arrivals += arrivals;
        self.unjudged = (self.pool.next_serial(), 0);
        new_workload
    }

    /// The counted arrivals that no model has seen, newest first.
    fn take_unseen(&mut self) -> Vec<Example> {
        let unseen = std::mem::take(&mut self.unseen);
        let latest = self.pool.since(self.unjudged.0).rev();
        latest
            .filter(|(serial, _)| unseen.contains(serial))
            .filter_map(|(_, record)| record.example())
            .collect()
    }

    fn synthesis(&mut self) -> (&mut QuerySynthesis, SynthesisInput<'_>) {
        let input = SynthesisInput {
            pool: &self.pool,
            model: &self.candidate,
            options: &self.options,
        };
        (&mut self.synthesis, input)
    }

    /// Counts the present workload's queries, and then earlier ones if only the data has changed.
    /// Returns whether the rest of the budget should go to generated queries.
    fn annotate_real(&mut self, mode: DriftMode, budget: &mut BudgetedAnnotator<'_>) -> bool {
        let wanted =
            |(serial, r): (Serial, &Record)| (r.needs_label() && !r.held_out).then_some(serial);
        let mut groups = vec![(self.pool.present().filter_map(wanted).collect(), 1)];
        let can_generate = self.generation_credit >= budget.left() as f64 / 2.0;
        // A few arrivals cannot prove that the workload is unchanged, so earlier queries get only
        // half of the budget.
        let splits_budget =
            mode.data && can_generate && self.detector.arrivals < self.detector.gamma;
        if mode.data && !(mode.few_queries && can_generate) {
            let parts = if splits_budget { 2 } else { 1 };
            groups.push((self.pool.past().filter_map(wanted).collect(), parts));
        }
        for (candidates, parts) in groups {
            let (synthesis, input) = self.synthesis();
            let picked = synthesis.pick_real(input, candidates, budget.left() / parts);
            self.annotate(picked, budget);
        }
        mode.few_queries || splits_budget
    }

    fn annotate(&mut self, serials: Vec<Serial>, budget: &mut BudgetedAnnotator<'_>) {
        let queries: Vec<_> = serials
            .iter()
            .map(|s| self.pool.get(*s).query.clone())
            .collect();
        for (serial, label) in serials.into_iter().zip(budget.count(&queries)) {
            self.pool.set_label(serial, label);
        }
    }

    /// Generates, picks and counts synthetic queries. Returns all the candidates.
    fn annotate_generated(&mut self, budget: &mut BudgetedAnnotator<'_>) -> Vec<Query> {
        let wanted = budget.left().min(self.generation_credit as usize);
        let (synthesis, input) = self.synthesis();
        let candidates = synthesis.generate(input, wanted);
        let picked = synthesis.pick_generated(input, &candidates, wanted);
        for (label, query) in budget.count(&picked).into_iter().zip(picked) {
            self.pool.add(query, label, Origin::Generated);
        }
        candidates
    }

    /// Estimated counts for the queries that [`Self::annotate_real`] had no budget left for, and
    /// for further generated queries if [`AdaptOptions::for_plans`](crate::AdaptOptions::for_plans)
    /// applies.
    fn imputed_examples(&mut self, mode: DriftMode, generated: bool) -> Vec<Example> {
        if !self.options.impute {
            return Vec::new();
        }
        let (synthesis, input) = self.synthesis();
        let generates = generated && input.is_for_plans();
        let further = generates.then(|| synthesis.generate(input, IMPUTED_QUERIES));
        let further = Vec::from_iter(further.into_iter().flatten().map(|query| Record {
            query,
            label: Label::Unknown,
            origin: Origin::Generated,
            held_out: false,
        }));
        let only_data = mode.data && !mode.few_queries && !mode.adequate && !generated;
        let mut records = Vec::from_iter(self.pool.present().map(|(_, record)| record));
        if only_data {
            records.extend(self.pool.past().map(|(_, record)| record));
        }
        let records = records.into_iter().chain(&further);
        let uncounted: Vec<_> = records.filter(|r| r.needs_label() && !r.held_out).collect();
        let held_out = self.held_out(|record| generates || record.is_real());
        if uncounted.is_empty() || held_out.len() < MIN_HELD_OUT {
            return Vec::new();
        }
        let random = &mut self.synthesis.random;
        impute(&self.pool, &uncounted, (&self.candidate, &held_out), random)
    }

    /// Updates the candidate, and publishes it if it is no worse on held-out real queries.
    fn update_and_validate(
        &mut self,
        mode: DriftMode,
        generated: bool,
    ) -> Result<bool, LearnError> {
        let trainable = self.pool.present().filter(|(_, record)| !record.held_out);
        let mut examples: Vec<_> = trainable
            .filter_map(|(_, record)| record.example())
            .collect();
        if examples.is_empty() {
            return Ok(false);
        }
        examples.extend(self.imputed_examples(mode, generated));
        let mut validation = self.held_out(|_| true);
        if self.synthesis().1.is_for_plans() {
            favour_large_counts(&mut examples, &mut self.synthesis.random);
            favour_large_counts(&mut validation, &mut self.synthesis.random);
        }
        let mut history: Vec<_> = self.pool.past().filter_map(|(_, r)| r.example()).collect();
        history.shuffle(&mut self.synthesis.random);
        let replayed = (examples.len() as f64 * self.options.replay) as usize;
        examples.extend(history.drain(..replayed.min(history.len())));

        let mut updated = self.candidate.clone();
        updated.update(&Lesson {
            examples: &examples,
            history: &history,
            validation: &validation,
            steps: self.options.steps,
            learning_rate: self.options.learning_rate,
            seed: self.synthesis.random.random(),
        })?;
        if let (Some(before), Some(after)) = (
            gmq(&self.candidate, &validation),
            gmq(&updated, &validation),
        ) {
            let gain = (before / after).ln();
            self.detector.note_gain(mode, gain);
            if generated && self.options.min_gain > 0.0 && !self.options.periodic {
                let exceeds_threshold = self.exceeds_threshold(after);
                self.backoff
                    .note(exceeds_threshold && gain >= self.options.min_gain);
            }
        }
        self.candidate = updated;
        self.unseen.clear();

        let publish = self.is_no_worse(&self.candidate, self.published.inner());
        let winner = if publish {
            &self.candidate
        } else {
            self.published.inner()
        };
        self.publish(winner.clone());
        Ok(publish)
    }
}
