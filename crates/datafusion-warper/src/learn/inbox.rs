use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use datafusion::execution::SessionState;
use parking_lot::{Condvar, Mutex};
use warper_core::TableId;
use warper_scan::KeyDomains;
use warper_vector::VectorColumn;

use super::Worker;
use crate::plan::{Report, StatisticsNeeded};
use crate::tables::{Table, TableUse};

/// Reports past this many are dropped until the background thread catches up.
const MAX_REPORTS: usize = 256;

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

#[derive(Default)]
pub(crate) struct PendingWork {
    /// New tables, each with a session that can read it.
    pub tables: BTreeMap<TableId, (Arc<Table>, Arc<SessionState>)>,
    pub keys: KeyDomains,
    pub vectors: BTreeSet<VectorColumn>,
    /// The columns of tables without sketches that queries join on or test.
    pub awaited: BTreeMap<TableId, BTreeSet<usize>>,
    pub reports: Vec<Report>,
    pub jobs: Vec<Job>,
    /// Something has come that should not wait for the next round.
    pub urgent: bool,
    /// A manual clock has been moved on.
    pub round_is_due: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    pending: Mutex<PendingWork>,
    arrived: Condvar,
    published: (Mutex<()>, Condvar),
    pub stopped: Arc<AtomicBool>,
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Inbox")
    }
}

impl Inbox {
    pub fn report(&self, report: Report) {
        let mut pending = self.pending.lock();
        if pending.reports.len() < MAX_REPORTS {
            pending.reports.push(report);
        }
    }

    /// Asks for sketches. `session` is called only if a table is not yet asked for.
    pub fn want(
        &self,
        tables: &[&TableUse],
        needs: &StatisticsNeeded,
        session: impl FnOnce() -> Option<SessionState>,
    ) {
        let new = {
            let pending = self.pending.lock();
            tables.iter().any(|used| {
                let wanted = pending.tables.get(&used.table.id);
                wanted.is_none_or(|(table, _)| !Arc::ptr_eq(table, &used.table))
            })
        };
        let session = new.then(session).flatten().map(Arc::new);
        let mut pending = self.pending.lock();
        pending.keys.merge(&needs.keys);
        pending.vectors.extend(needs.vectors.iter().cloned());
        for used in tables {
            let (id, awaited) = (&used.table.id, &mut pending.awaited);
            awaited
                .entry(id.clone())
                .or_default()
                .extend(needs.deciding_columns(id));
        }
        for (used, session) in tables.iter().zip(session.iter().cycle()) {
            let entry = (Arc::clone(&used.table), Arc::clone(session));
            pending.tables.insert(used.table.id.clone(), entry);
        }
    }

    pub fn wake(&self) {
        self.pending.lock().urgent = true;
        self.arrived.notify_one();
    }

    pub fn ask_for_round(&self) {
        self.pending.lock().round_is_due = true;
    }

    pub fn ask(&self, job: Job) {
        self.pending.lock().jobs.push(job);
        self.arrived.notify_one();
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.wake();
    }

    /// Waits out `debt`, and then `pause` unless something is urgent. A job or a stop ends both.
    pub fn receive(&self, debt: Duration, pause: Duration) -> PendingWork {
        let mut pending = self.pending.lock();
        let unasked =
            |pending: &mut PendingWork| pending.jobs.is_empty() && !self.stopped.load(SeqCst);
        self.arrived.wait_while_for(&mut pending, unasked, debt);
        self.arrived.wait_while_for(
            &mut pending,
            |pending| unasked(pending) && !pending.urgent,
            pause,
        );
        std::mem::take(&mut *pending)
    }

    pub(super) fn announce_snapshot(&self) {
        let _waiters = self.published.0.lock();
        self.published.1.notify_all();
    }

    pub fn wait_for_snapshot(&self, is_ready: impl Fn() -> bool, most: Duration) {
        let (lock, published) = &self.published;
        published.wait_while_for(&mut lock.lock(), |()| !is_ready(), most);
    }
}
