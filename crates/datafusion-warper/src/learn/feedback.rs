use std::collections::VecDeque;
use std::time::{Duration, Instant};

use warper_core::{Estimator, TableId};
use warper_models::{Count, FeedbackLearner};

use super::due::ARRIVALS_PER_STEP;
use super::surprise::Surprises;
use super::table_state::Watches;
use crate::plan::{Report, Share, Whole};
use crate::snapshot::Snapshot;
use crate::tables::{Forgotten, Table, TableUse, is_transient, next_incarnation, rests_on};

/// If there are too few new counts for a step, the refit waits this long for more.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// How many drops are remembered. A query that runs through more drops than this can bring back the
/// counts of a dropped table.
const MAX_DROPS: usize = 1024;

/// The model that learns from executed queries alone.
///
/// It keeps its counts by table id, so they outlive providers. It forgets a table only when told
/// to.
#[derive(Default)]
pub(super) struct Feedback {
    learner: FeedbackLearner,
    /// When to refit even if no more counts arrive.
    due: Option<Instant>,
    surprises: Surprises,
    /// Recent drops, each with the first incarnation number that was given out after it.
    drops: VecDeque<(Forgotten, u64)>,
}

impl Feedback {
    pub fn knows_any(&self, tables: &Forgotten) -> bool {
        self.learner.tables().any(|id| tables.covers(id))
    }

    /// Takes in stored counts, and makes a refit due at once.
    pub fn merge(&mut self, stored: FeedbackLearner, now: Instant) {
        self.learner.merge(stored);
        self.due = Some(now);
    }

    fn was_dropped(&self, used: &TableUse) -> bool {
        let covers = |(tables, next): &(Forgotten, u64)| {
            used.incarnation < *next && tables.covers(&used.table.id)
        };
        used.table.is_retired() && self.drops.iter().any(covers)
    }

    /// Takes from `report` the counts that no sketch could give, and says whether there were any.
    ///
    /// Counts from an earlier version of a table are still useful, so even a table that changes all
    /// the time is learned.
    pub fn take(&mut self, report: &Report, watches: &Watches, draft: &Snapshot) -> bool {
        let is_gone = |used| self.was_dropped(used) || !draft.owns_counts(used);
        if report.tables.iter().any(is_gone) {
            return false;
        }
        if report.has_unread_table {
            self.notice_untold_changes(report, watches, draft);
        }
        let learner = &mut self.learner;
        let before = learner.pending();
        if report.has_unread_table {
            (report.table_rows.iter()).for_each(|(table, rows)| learner.declare_rows(table, *rows));
        }
        for node in &report.nodes {
            let count = |scale: f64| {
                let exact = node.rows.map(|rows| Count::Exact(rows * scale));
                exact.or(node.at_least.map(|rows| Count::AtLeast(rows * scale)))
            };
            if let Some((subplan, count)) = node.subplan.as_ref().zip(count(1.0))
                && report.has_unread_table
            {
                learner.observe(subplan.to_query(), count);
            }
            if let Some(share) = &node.share
                && let Some(whole) = rows_met(&share.of, report, draft)
                && let Some(count) = count(Share::ROWS / whole)
            {
                learner.declare_rows(&share.query.relations[0].table, Share::ROWS);
                learner.observe(share.query.clone(), count);
            }
        }
        learner.pending() > before
    }

    /// Looks for signs of change in the tables that have no version to compare.
    fn notice_untold_changes(&mut self, report: &Report, watches: &Watches, draft: &Snapshot) {
        let Self {
            learner, surprises, ..
        } = self;
        let is_untold = |id: &&TableId| watches.get(*id).is_none_or(|w| w.version.is_none());
        for (table, rows) in report.table_rows.iter().filter(|(id, _)| is_untold(id)) {
            if let Some(share) = surprises.size(table, *rows) {
                learner.data_changed(table, share);
            }
        }
        for node in &report.nodes {
            if let Some((subplan, rows)) = node.subplan.as_ref().zip(node.rows)
                && let query = subplan.to_query()
                && let Some(expected) = draft.feedback.estimate(&query)
            {
                for table in query.relations.iter().map(|r| &r.table).filter(is_untold) {
                    if let Some(share) = surprises.count(table, expected, rows) {
                        learner.data_changed(table, share);
                    }
                }
            }
        }
    }

    pub fn data_changed(&mut self, table: &TableId, share: f64) {
        self.learner.data_changed(table, share);
    }

    /// Forgets the counts of a table whose id now stands for other rows.
    pub fn forget_counts(&mut self, table: &TableId, draft: &mut Snapshot) {
        self.learner.retain(|id| !rests_on(id, table));
        draft.feedback = self.learner.model();
    }

    /// Gives `table` the counts that are stored under its name and schema alone, unless a live table has
    /// that id. Says whether there were any.
    pub fn claim_counts(&mut self, table: &Table, watches: &Watches, draft: &mut Snapshot) -> bool {
        let is_free = |id: &TableId| watches.get(id).is_none_or(|watch| watch.live.is_none());
        let earlier = table.id_by_name().filter(is_free);
        let has_claimed = earlier.is_some_and(|earlier| self.learner.rename(&earlier, &table.id));
        if has_claimed {
            draft.feedback = self.learner.model();
        }
        has_claimed
    }

    pub fn forget(&mut self, tables: &Forgotten, draft: &mut Snapshot) {
        self.learner.retain(|id| !tables.covers(id));
        if self.drops.len() >= MAX_DROPS {
            self.drops.pop_front();
        }
        self.drops.push_back((tables.clone(), next_incarnation()));
        draft.feedback = self.learner.model();
    }

    /// Refits the model if that is due, and says whether it was.
    pub fn refit(&mut self, exactly: bool, now: Instant, draft: &mut Snapshot) -> bool {
        if self.learner.pending() == 0 {
            self.due = None;
            return false;
        }
        let is_due = exactly
            || self.learner.pending() >= ARRIVALS_PER_STEP
            || *self.due.get_or_insert(now + MAX_WAIT) <= now;
        if is_due {
            self.due = None;
            self.learner.step();
            draft.feedback = self.learner.model();
        }
        is_due
    }

    /// The counts that may be saved, which leaves out those of transient tables.
    pub fn stored(&self) -> FeedbackLearner {
        self.learner.counts_of(|id| !is_transient(id))
    }
}

/// The input rows of a filter, if they are known and there were any.
fn rows_met(whole: &Whole, report: &Report, snapshot: &Snapshot) -> Option<f64> {
    let rows = match whole {
        Whole::Counted(key) => {
            let mut counted = report.nodes.iter().filter(|node| node.key == Some(*key));
            counted.find_map(|node| node.rows)
        }
        Whole::Estimated(query) => {
            let relation = query.relations.first().filter(|r| r.filters.is_empty());
            let declared = relation.and_then(|r| report.table_rows.get(&r.table).copied());
            declared.or_else(|| Some(snapshot.best_estimate(query)?.rows))
        }
    };
    rows.filter(|&rows| rows >= 1.0)
}
