use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use datafusion::execution::SessionState;
use parking_lot::{Condvar, Mutex};
use warper_core::TableId;
use warper_exec::Stop;
use warper_scan::KeyDomains;
use warper_vector::VectorColumn;

use super::Worker;
use crate::plan::{Report, StatisticsNeeded};
use crate::tables::{Table, TableUse};

/// Reports past this many are dropped until the background thread catches up.
const MAX_REPORTS: usize = 256;

/// Once the app waits for a job, background work has this long to end before it is stopped.
const GRACE: Duration = Duration::from_millis(100);

pub(crate) type Job = Box<dyn FnOnce(&mut Worker) + Send>;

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
    /// The jobs that read no table, and so may run while another job does.
    pub quick_jobs: Vec<Job>,
    /// Whether the pending work should start at once, and not wait for the next round.
    pub urgent: bool,
    /// Whether a manual clock has been advanced, so that a round is due.
    pub round_is_due: bool,
}

impl PendingWork {
    pub fn has_jobs(&self) -> bool {
        !(self.jobs.is_empty() && self.quick_jobs.is_empty())
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    pending: Mutex<PendingWork>,
    arrived: Condvar,
    published: (Mutex<()>, Condvar),
    /// Ends all work, once the Warper is dropped.
    pub dropped: Stop,
    /// Ends the background work of the current round.
    round: Mutex<Stop>,
    /// Whether a second thread takes the quick jobs.
    is_served_aside: AtomicBool,
    /// Whether the background thread waits for its CPU budget.
    is_resting: AtomicBool,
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

    /// Asks for sketches of `tables`. `session` is called only if one of them is not pending
    /// already.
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
        let mut pending = self.pending.lock();
        pending.jobs.push(job);
        self.round.lock().stop_in(GRACE);
        self.arrived.notify_one();
    }

    /// Asks for a job that reads no table.
    pub fn ask_quickly(&self, job: Job) {
        let mut pending = self.pending.lock();
        pending.quick_jobs.push(job);
        if !self.is_served_aside.load(SeqCst) {
            self.round.lock().stop_in(GRACE);
        }
        self.arrived.notify_one();
    }

    pub fn stop(&self) {
        self.dropped.stop();
        self.wake();
    }

    /// Waits for the next round. It first waits for `debt`, and then for `pause` unless work is
    /// urgent. A job or a stop ends both waits.
    ///
    /// Gives the pending work, and the stop signal for the round's background work.
    pub fn receive(&self, debt: Duration, pause: Duration) -> (PendingWork, Stop) {
        let mut pending = self.pending.lock();
        let unasked = |pending: &mut PendingWork| !pending.has_jobs() && !self.dropped.is_due();
        if !debt.is_zero() {
            self.set_resting(true);
            self.arrived.wait_while_for(&mut pending, unasked, debt);
            self.set_resting(false);
        }
        self.arrived.wait_while_for(
            &mut pending,
            |pending| unasked(pending) && !pending.urgent,
            pause,
        );
        let round = self.dropped.within(Duration::MAX);
        self.round.lock().clone_from(&round);
        (std::mem::take(&mut *pending), round)
    }

    pub(super) fn serve_aside(&self, is_served: bool) {
        let _pending = self.pending.lock();
        self.is_served_aside.store(is_served, SeqCst);
        self.arrived.notify_one();
    }

    /// Waits for quick jobs on the second thread. An empty list means that this thread should end.
    pub(super) fn receive_aside(&self) -> Vec<Job> {
        let mut pending = self.pending.lock();
        self.arrived.wait_while(&mut pending, |pending| {
            pending.quick_jobs.is_empty() && self.is_served_aside.load(SeqCst)
        });
        std::mem::take(&mut pending.quick_jobs)
    }

    pub fn set_resting(&self, is_resting: bool) {
        self.is_resting.store(is_resting, SeqCst);
        self.announce_snapshot();
    }

    pub(super) fn announce_snapshot(&self) {
        let _waiters = self.published.0.lock();
        self.published.1.notify_all();
    }

    /// Waits until `is_ready`, for at `most` that long. It does not wait while the background
    /// thread sleeps for its CPU budget.
    pub fn wait_for_snapshot(&self, is_ready: impl Fn() -> bool, most: Duration) {
        let (lock, published) = &self.published;
        let must_wait = |_: &mut ()| !is_ready() && !self.is_resting.load(SeqCst);
        published.wait_while_for(&mut lock.lock(), must_wait, most);
    }
}
