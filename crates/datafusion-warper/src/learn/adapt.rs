use std::sync::Arc;

use warper_core::{Annotator, Origin, Query, Record, TableId, gmq};
use warper_scan::Sketches;

use super::Worker;
use super::annotator::{EngineAnnotator, count_by_scans};
use super::vectors::Reading;
use crate::plan::{NodeRows, Report, Subplan};

impl Worker {
    pub(super) fn absorb(&mut self, report: Report) {
        let tables: Arc<[TableId]> = report.tables.iter().map(|t| t.table.id.clone()).collect();
        if !report.tables.iter().all(|used| self.draft.knows(used)) {
            return;
        }
        let unchanged = report
            .tables
            .iter()
            .all(|used| used.is_current() && self.draft.is_current(used));
        for node in report.nodes {
            let rows = if unchanged { node.rows } else { None };
            self.arrive(NodeRows { rows, ..node }, &tables);
        }
        for event in report.events {
            if !self.draft.journal.has(&event) {
                Arc::make_mut(&mut self.draft.journal).plan(Arc::clone(&tables), event);
            }
        }
    }

    fn arrive(&mut self, node: NodeRows, tables: &Arc<[TableId]>) {
        let Some(key) = node.key else {
            return;
        };
        if let Some(rows) = node.rows {
            self.draft.observed.insert(key, (rows, Arc::clone(tables)));
        }
        if !self.hybrid.note_arrival(key) {
            return;
        }
        self.persistence.changed = true;
        let Some(query) = node
            .subplan
            .as_ref()
            .map(Subplan::to_query)
            .filter(is_worth_pooling)
        else {
            return;
        };
        if let Some((rows, estimate)) = node
            .rows
            .and_then(|rows| Some((rows, self.draft.best_estimate(&query)?)))
        {
            Arc::make_mut(&mut self.draft.journal).score(&query, estimate, rows);
        }
        if self.vectors.observe(&query, node.rows) {
            return;
        }
        let is_read = |table| self.watches.get(table).is_some_and(|w| w.is_readable);
        if query.relations.iter().all(|r| is_read(&r.table)) {
            self.hybrid.observe(query, node.rows);
        }
    }

    pub(super) fn note_data_change(&mut self, table: &TableId, share: f64) {
        self.hybrid.data_changed(table, share);
        self.vectors.data_changed(table, share);
        let what = format!("{:.1}% of the table changed", share * 100.0);
        Arc::make_mut(&mut self.draft.journal).drift(Arc::new([table.clone()]), "data", what);
    }

    pub(super) fn use_sketches(&mut self, sketches: Sketches) {
        self.draft.sketches = Arc::new(sketches);
        self.hybrid.rebase(&mut self.draft);
        self.persistence.changed = true;
    }

    /// Adapts the hybrid model by one step, if enough sub-plans have arrived.
    pub(super) fn adapt(&mut self) {
        if !self.hybrid.take_due_step() {
            return;
        }
        if self.hybrid.take_due_focus() {
            self.refocus();
        }
        let annotator = self.annotator();
        let outcome = self.hybrid.step(&annotator, &mut self.draft);
        self.spent.labels += outcome.labels;
        self.persistence.changed |= outcome.has_new_model;
        self.publish();
    }

    /// Refits the feedback model if that is due. With `exactly`, any new count makes it due.
    pub fn refit_feedback(&mut self, exactly: bool) {
        if self.feedback.refit(exactly, self.now, &mut self.draft) {
            self.publish();
        }
    }

    fn annotator(&self) -> EngineAnnotator {
        let working_bytes = self.sketch_options().working_bytes;
        EngineAnnotator::new(self.sources(), self.reader.clone(), working_bytes)
    }

    /// Brings the vector models up to date. A new model is usable without training, so it is
    /// published before it is trained.
    pub(super) fn refresh_vectors(&mut self, exactly: bool) {
        if !self.vectors.is_empty() {
            let shared = Arc::clone(&self.shared);
            let reading = Reading {
                sources: self.sources(),
                stop: self.reader.pace.stop.clone(),
                working_bytes: self.sketch_options().working_bytes,
            };
            self.vectors
                .refresh(&reading, exactly, self.now, &shared.config, &mut self.draft);
            self.publish();
            if (exactly || self.cpu.is_half_full()) && !self.is_stopped() {
                self.vectors
                    .practise(&reading, &shared.config, &mut self.draft);
                self.vectors.adapt(&reading.sources, &mut self.draft);
                self.publish();
            }
        }
    }

    /// Draws new samples that favour the rows of the workload's selective filters. They replace the
    /// old samples if they are no worse on held-out queries.
    fn refocus(&mut self) {
        let arrivals = self
            .hybrid
            .pool()
            .records()
            .filter(|r| r.origin == Origin::Arrival);
        let (held_out, workload): (Vec<_>, Vec<_>) = arrivals.partition(|record| record.held_out);
        let held_out: Vec<_> = held_out.into_iter().filter_map(Record::example).collect();
        let workload: Vec<_> = workload.into_iter().map(|record| &record.query).collect();
        let old = &self.draft.sketches;
        if !held_out.is_empty()
            && let Some((new, failures)) =
                old.refocus(&self.sources(), &workload, &self.sketch_options())
            && failures.is_empty()
            && gmq(&new, &held_out) <= gmq(old.as_ref(), &held_out)
        {
            self.use_sketches(new);
            self.publish();
        }
    }

    /// Learns from the sub-plans of queries that have not run.
    pub fn study(&mut self, reports: Vec<Report>) {
        let (mut nodes, mut queries) = (Vec::new(), Vec::new());
        for report in reports {
            let tables: Arc<[TableId]> = report.tables.iter().map(|t| t.table.id.clone()).collect();
            for node in report.nodes {
                if let Some(subplan) = &node.subplan {
                    queries.push(subplan.to_query());
                    nodes.push((node, Arc::clone(&tables)));
                }
            }
        }
        let annotator = self.annotator();
        let counts = self.serving_quick_jobs(|| annotator.count(&queries));
        for ((node, tables), rows) in nodes.into_iter().zip(counts) {
            // A quick job may have forgotten a table.
            if tables.iter().all(|id| self.watches.contains_key(id)) {
                self.arrive(NodeRows { rows, ..node }, &tables);
                self.adapt();
            }
        }
        self.refocus();
        self.refresh_vectors(true);
        self.publish();
    }

    pub fn count_now(&mut self, queries: Vec<Option<Query>>) -> Vec<Option<u64>> {
        let countable: Vec<_> = queries.iter().flatten().cloned().collect();
        let sources = self.sources();
        let counts = self.serving_quick_jobs(|| count_by_scans(&sources, &countable));
        let mut counts = counts.into_iter();
        // Past 2^53 a float no longer holds every whole number.
        let exact =
            |rows: f64| (rows < (1u64 << f64::MANTISSA_DIGITS) as f64).then_some(rows as u64);
        let queries = queries.iter();
        queries
            .map(|query| exact(query.as_ref().and_then(|_| counts.next())??))
            .collect()
    }
}

/// Whether `query` is worth learning from. A whole table is not, since its rows are known without a
/// model.
fn is_worth_pooling(query: &Query) -> bool {
    !matches!(&query.relations[..], [only] if only.filters.is_empty())
}
