//! Sketching large tables takes seconds of a core. Even at low priority, that would slow the query
//! that asked for the sketches. So that query gets rough sketches, and the full sketches wait until
//! it has run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use warper_core::TableId;

/// The longest that sketches wait for a query's report. Arbitrary.
const MAX_HOLD: Duration = Duration::from_secs(2);

/// The queries that have been planned since large tables were first asked for.
pub(super) struct FirstQueries {
    /// All the columns that those queries have waited for. They accumulate, since each rough
    /// snapshot replaces the one before.
    pub columns: BTreeMap<TableId, BTreeSet<usize>>,
    since: Instant,
}

impl FirstQueries {
    pub fn new(now: Instant) -> Self {
        Self {
            columns: BTreeMap::new(),
            since: now,
        }
    }

    pub fn add(&mut self, columns: BTreeMap<TableId, BTreeSet<usize>>) {
        for (table, more) in columns {
            self.columns.entry(table).or_default().extend(more);
        }
    }

    pub fn have_had_their_time(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.since) >= MAX_HOLD
    }
}
