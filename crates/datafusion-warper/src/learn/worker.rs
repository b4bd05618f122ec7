use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warper_exec::Stop;

use super::feedback::Feedback;
use super::hybrid::HybridLearning;
use super::inbox::PendingWork;
use super::persistence::Persistence;
use super::vectors::VectorLearning;
use super::{Shared, Worker};
use crate::plan::Report;
use crate::simulation::Spent;
use crate::snapshot::Snapshot;
use crate::tables::{Budget, Pace, Reader, TableUse, Throttle};

/// Background work may save up its CPU share for this long, and use it at once. By default that is
/// 3 s of CPU time, which covers the first sketches of TPC-H at scale 1.
const CPU_BURST: Duration = Duration::from_secs(30);

impl Worker {
    pub fn new(shared: Arc<Shared>, now: Instant) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let config = &shared.config;
        let bytes = config.read_bytes_per_hour as f64;
        Ok(Self {
            draft: Snapshot::default(),
            watches: BTreeMap::new(),
            hybrid: HybridLearning::new(config),
            feedback: Feedback::default(),
            vectors: VectorLearning::default(),
            persistence: Persistence::default(),
            reader: Reader {
                runtime: Arc::new(runtime),
                budget: Some(Arc::new(Mutex::new(Budget::new(bytes / 3600.0, bytes)))),
                pace: Pace::default(),
            },
            cpu: Budget::new(config.cpu_share, config.cpu_share * CPU_BURST.as_secs_f64()),
            now,
            spent: Spent::default(),
            shared,
        })
    }

    /// Refills the budgets up to `now`, and says how long it is until the CPU budget is out of
    /// debt.
    pub fn debt(&mut self, now: Instant) -> Duration {
        let passed = now.saturating_duration_since(std::mem::replace(&mut self.now, now));
        self.cpu.refill(passed);
        if let Some(bytes) = &self.reader.budget {
            bytes.lock().refill(passed);
        }
        self.cpu.debt()
    }

    pub fn spend(&mut self, cpu: Duration) {
        self.cpu.spend(cpu.as_secs_f64());
        self.spent.cpu += cpu;
    }

    pub fn spent(&self) -> Spent {
        self.spent
    }

    /// Takes in what queries have asked for and reported.
    pub fn take_in(&mut self, pending: PendingWork, now: Instant) {
        self.debt(now);
        self.take_in_drops();
        self.load_if_due();
        self.watch_new(pending.tables, &pending.keys);
        // Counts from before a change come first, so that the change discounts them.
        let is_current = |report: &&Report| report.tables.iter().all(TableUse::is_current);
        let (current, earlier): (Vec<_>, Vec<_>) = pending.reports.iter().partition(is_current);
        (earlier.into_iter()).for_each(|report| self.take_feedback(report));
        self.poll_versions(false);
        (current.into_iter()).for_each(|report| self.take_feedback(report));
        self.vectors.want(pending.vectors, &mut self.draft);
        pending
            .reports
            .into_iter()
            .for_each(|report| self.absorb(report));
    }

    fn take_feedback(&mut self, report: &Report) {
        self.persistence.changed |= self.feedback.take(report, &self.watches, &self.draft);
    }

    /// Sketches, adapts and saves, as far as each is due.
    pub fn improve(&mut self) {
        self.refresh_sketches(false);
        if self.is_stopped() {
            return;
        }
        self.publish();
        self.finish_reading();
        // The second half of the CPU budget is kept for sketches, which matter more.
        if self.cpu.is_half_full() {
            self.adapt();
            self.refit_feedback(false);
        }
        self.refresh_vectors(false);
        self.forget_dropped();
        self.save_if_due();
    }

    /// Runs `job` outside all budgets, as is right for work that the app waits for.
    pub fn unbudgeted(&mut self, job: impl FnOnce(&mut Self)) {
        let budget = self.reader.budget.take();
        self.set_pace(self.shared.inbox.dropped.clone(), false);
        self.guarded(job);
        self.reader.budget = budget;
    }

    /// Sets the `stop` signal for the work that follows on this thread. If `throttled` is set, that
    /// work sleeps whenever it has used up the CPU budget.
    pub fn set_pace(&mut self, stop: Stop, throttled: bool) {
        let inbox = Arc::clone(&self.shared.inbox);
        let set_resting = move |is_resting| inbox.set_resting(is_resting);
        let throttle = throttled.then(|| Throttle::new(self.cpu.clone(), set_resting));
        self.reader.pace = Pace { stop, throttle };
    }

    /// Whether the current work must end. What it has not finished is done in a later round.
    pub(super) fn is_stopped(&self) -> bool {
        self.reader.pace.stop.is_due()
    }

    pub fn guarded(&mut self, work: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            tracing::warn!("Warper's background work panicked; the last snapshot stays in use");
        }
    }

    /// Does long `work` that needs none of the worker's state. Meanwhile a second thread runs the
    /// quick jobs, so they neither wait for the work nor undo it.
    pub(super) fn serving_quick_jobs<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let inbox = Arc::clone(&self.shared.inbox);
        let serve = || {
            while let jobs = inbox.receive_aside()
                && !jobs.is_empty()
            {
                jobs.into_iter().for_each(|job| self.guarded(job));
            }
        };
        thread::scope(|scope| {
            inbox.serve_aside(true);
            if thread::Builder::new().spawn_scoped(scope, serve).is_err() {
                inbox.serve_aside(false);
            }
            let outcome = catch_unwind(AssertUnwindSafe(work));
            inbox.serve_aside(false);
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    pub fn publish(&mut self) {
        self.publish_snapshot(self.draft.clone());
    }

    pub(super) fn publish_snapshot(&self, snapshot: Snapshot) {
        self.shared.snapshot.store(Arc::new(snapshot));
        self.shared.inbox.announce_snapshot();
    }
}
