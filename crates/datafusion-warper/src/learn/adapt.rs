use std::sync::Arc;

use foldhash::HashSet;
use warper_core::{Adapter, Annotator, Origin, Pool, Query, Record, TableId, gmq};
use warper_models::Hybrid;
use warper_scan::Sketches;

use super::Worker;
use super::annotator::count_by_scans;
use super::vectors::Reading;
use crate::config::Config;
use crate::plan::{NodeRows, Report, RowKey, Subplan};

/// Arrivals between two steps of adaptation; about the paper's 18.
pub(crate) const ARRIVALS_PER_STEP: usize = 20;
/// Samples are drawn for the workload ever less often, but at least once in this many arrivals.
const MAX_ARRIVALS_PER_FOCUS: usize = 2560;
/// Sub-plans remembered so that a repeated query arrives only once.
const MAX_ARRIVED: usize = 16_384;

/// The hybrid model and its adaptation.
pub(super) struct Learning {
    pub adapter: Adapter<Hybrid>,
    arrived: HashSet<RowKey>,
    /// Arrivals since the last step.
    waiting: usize,
    /// Arrivals since the samples were last drawn for the workload, and how many make that due.
    unfocused: (usize, usize),
}

impl Learning {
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
            waiting: 0,
            unfocused: (0, ARRIVALS_PER_STEP),
        }
    }
}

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
            let rows = node.rows.filter(|_| unchanged);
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
        let learning = &mut self.learning;
        if learning.arrived.len() >= MAX_ARRIVED {
            learning.arrived.clear();
        }
        if !learning.arrived.insert(key) {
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
            learning.adapter.observe(query, node.rows);
            learning.waiting += 1;
            learning.unfocused.0 += 1;
        }
    }

    pub(super) fn note_data_change(&mut self, table: &TableId, share: f64) {
        self.learning.adapter.data_changed(table, share);
        self.vectors.data_changed(table, share);
        self.learning.arrived.clear();
        self.learning.unfocused.1 = ARRIVALS_PER_STEP;
        let what = format!("{:.1}% of the table changed", share * 100.0);
        Arc::make_mut(&mut self.draft.journal).drift(Arc::new([table.clone()]), "data", what);
    }

    pub(super) fn forget_queries(&mut self, table: &TableId) {
        self.learning.adapter.forget(table);
        self.vectors.forget(table, &mut self.draft);
        Arc::make_mut(&mut self.draft.journal).forget(table);
    }

    /// A correction is for the errors of one sample, so on new sketches it must prove itself again.
    pub(super) fn use_sketches(&mut self, sketches: Sketches) {
        self.draft.sketches = Arc::new(sketches);
        let (adapter, base) = (&mut self.learning.adapter, &self.draft.sketches);
        let carried = adapter.model().inner().on(Arc::clone(base) as _);
        adapter.rebase(Hybrid::new(Arc::clone(base) as _), carried);
        self.draft.model = Some(adapter.model());
        self.persistence.changed = true;
    }

    /// One step of Algorithm 1, if enough has arrived.
    pub(super) fn adapt(&mut self) {
        if self.learning.waiting < ARRIVALS_PER_STEP {
            return;
        }
        self.learning.waiting = 0;
        if let (arrivals, due) = self.learning.unfocused
            && arrivals >= due
            && !self.learning.adapter.is_accurate()
        {
            self.learning.unfocused = (0, (due * 2).min(MAX_ARRIVALS_PER_FOCUS));
            self.refocus();
        }
        let annotator = self.annotator();
        let adapter = &mut self.learning.adapter;
        let step = adapter.step(&annotator);
        self.spent.labels += step.as_ref().map_or(0, |report| report.labels);
        // Its ranges follow its errors even where the model stays.
        self.draft.model = Some(adapter.model());
        match step {
            Ok(report) if report.published => {
                let pooled = adapter
                    .pool()
                    .records()
                    .flat_map(|record| &record.query.relations);
                let tables: std::collections::BTreeSet<_> =
                    pooled.map(|r| r.table.clone()).collect();
                let gmq = report.held_out_gmq.unwrap_or(1.0);
                let what = format!(
                    "published a model after {} labels; held-out GMQ {gmq:.2}",
                    report.labels
                );
                Arc::make_mut(&mut self.draft.journal).drift(
                    tables.into_iter().collect(),
                    &report.mode.to_string(),
                    what,
                );
                self.persistence.changed = true;
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "Warper could not update its model, and keeps the last one")
            }
        }
        self.publish();
    }

    /// Brings the vector models up to date. Each is published first untrained, which is usable.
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

    /// Draws samples for the rare filters that have arrived, and uses them if they are no worse.
    fn refocus(&mut self) {
        let arrivals = self
            .learning
            .adapter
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

/// The rows of a whole table are known without a model.
fn is_worth_pooling(query: &Query) -> bool {
    !matches!(&query.relations[..], [only] if only.filters.is_empty())
}
