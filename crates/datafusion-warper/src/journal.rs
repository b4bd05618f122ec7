use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Itertools;
use warper_core::{Estimate, Query, TableId, q_error};

use crate::plan::PlanEvent;

/// How many events of each kind are kept, and how many scores of each table.
const KEPT: usize = 128;

/// Recent events and errors. It names tables, and never holds a literal.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    pub drifts: VecDeque<Arc<Event>>,
    pub plans: VecDeque<Arc<Event>>,
    /// For each table, the accuracy of recent estimates of sub-plans that read it. Each estimate
    /// was made before its count was known.
    pub scores: BTreeMap<TableId, Arc<VecDeque<Score>>>,
}

pub(crate) struct Event {
    pub time: SystemTime,
    pub tables: Arc<[TableId]>,
    pub kind: String,
    pub detail: String,
    identity: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Score {
    pub q_error: f64,
    pub in_range: bool,
}

impl Journal {
    pub fn drift(&mut self, tables: Arc<[TableId]>, kind: &str, detail: String) {
        push(&mut self.drifts, event(tables, kind, detail, 0));
    }

    pub fn has(&self, change: &PlanEvent) -> bool {
        self.plans
            .iter()
            .any(|told| told.identity == change.identity)
    }

    pub fn plan(&mut self, tables: Arc<[TableId]>, change: PlanEvent) {
        push(
            &mut self.plans,
            event(tables, change.kind, change.detail, change.identity),
        );
    }

    pub fn score(&mut self, query: &Query, estimate: Estimate, rows: f64) {
        let score = Score {
            q_error: q_error(estimate.rows, rows, 1.0),
            in_range: (estimate.low.floor()..=estimate.high.ceil()).contains(&rows),
        };
        for table in query
            .relations
            .iter()
            .map(|relation| &relation.table)
            .unique()
        {
            push(
                Arc::make_mut(self.scores.entry(table.clone()).or_default()),
                score,
            );
        }
    }

    pub fn forget(&mut self, table: &TableId) {
        self.scores.remove(table);
        self.drifts.retain(|event| !event.tables.contains(table));
        self.plans.retain(|event| !event.tables.contains(table));
    }
}

fn event(tables: Arc<[TableId]>, kind: &str, detail: String, identity: u64) -> Arc<Event> {
    Arc::new(Event {
        time: SystemTime::now(),
        tables,
        kind: kind.to_owned(),
        detail,
        identity,
    })
}

fn push<T>(recent: &mut VecDeque<T>, item: T) {
    if recent.len() >= KEPT {
        recent.pop_front();
    }
    recent.push_back(item);
}
