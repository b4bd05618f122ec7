use std::collections::{BTreeMap, BTreeSet};

use super::pool::Pool;
use crate::{Annotator, Example, THETA, TableId, q_error};

/// The two signals of data drift: reported changes, and canaries. A canary is a query that is
/// counted again to see whether its count has changed.
#[derive(Debug, Default)]
pub struct DataSignals {
    changed: BTreeMap<TableId, f64>,
    canaries: Vec<Example>,
}

impl DataSignals {
    /// Adds to `table`'s share of changed rows, and says whether that now reaches `tolerance`.
    pub fn report(&mut self, table: &TableId, fraction: f64, tolerance: f64) -> bool {
        let changed = self.changed.entry(table.clone()).or_default();
        *changed += fraction;
        let drifted = *changed >= tolerance || changed.is_nan();
        if drifted {
            self.changed.remove(table);
            self.canaries.clear();
        }
        drifted
    }

    /// Counts up to `wanted` canaries. Returns how many were counted, and the tables of those whose
    /// counts changed.
    pub fn check_canaries(
        &mut self,
        pool: &Pool,
        annotator: &dyn Annotator,
        wanted: usize,
        tolerance: f64,
    ) -> (usize, BTreeSet<TableId>) {
        if self.canaries.len() < wanted {
            // A query that matches almost no rows is a poor canary, since most changes leave it so.
            let examples = pool.records().rev().filter_map(|record| record.example());
            self.canaries = examples
                .filter(|e| e.rows > 10.0 * THETA)
                .take(wanted)
                .collect();
        }
        let mut moved = BTreeSet::new();
        let asked = &self.canaries[..wanted.min(self.canaries.len())];
        let queries: Vec<_> = asked.iter().map(|canary| canary.query.clone()).collect();
        if !queries.is_empty() {
            for (canary, now) in asked.iter().zip(annotator.count(&queries)) {
                if now.is_some_and(|now| q_error(now, canary.rows, THETA) > 1.0 + tolerance) {
                    moved.extend(canary.query.relations.iter().map(|r| r.table.clone()));
                }
            }
        }
        (queries.len(), moved)
    }
}
