use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warper_core::TableId;

use super::Shared;
use super::adapt::Learning;
use super::feedback::Feedback;
use super::inbox::PendingWork;
use super::persist::Persistence;
use super::vectors::VectorLearning;
use super::watch::TableState;
use crate::plan::Report;
use crate::snapshot::Snapshot;
use crate::tables::{Budget, Reader, TableUse};

/// Background work may use this long a stretch of its CPU share at once: 3 s by default, which
/// covers the first sketches of TPC-H at scale 1.
const CPU_BURST: Duration = Duration::from_secs(30);

/// What background work has cost.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Spent {
    /// Its CPU time, less that of the work that the app asked for and waited for.
    pub cpu: Duration,
    /// The sub-plans that it has counted by reading tables.
    pub labels: usize,
}

/// It alone changes what Warper knows. It has no thread and reads no clock: it is told what has
/// happened and when.
pub(crate) struct Worker {
    pub(super) shared: Arc<Shared>,
    /// The next snapshot.
    pub(super) draft: Snapshot,
    pub(super) watches: BTreeMap<TableId, TableState>,
    pub(super) learning: Learning,
    pub(super) feedback: Feedback,
    pub(super) vectors: VectorLearning,
    pub(super) persistence: Persistence,
    pub(super) reader: Reader,
    pub(super) cpu: Budget,
    pub(super) now: Instant,
    pub(super) spent: Spent,
}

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
            learning: Learning::new(config),
            feedback: Feedback::default(),
            vectors: VectorLearning::default(),
            persistence: Persistence::default(),
            reader: Reader {
                runtime: Arc::new(runtime),
                budget: Some(Arc::new(Mutex::new(Budget::new(bytes / 3600.0, bytes)))),
                stopped: Arc::clone(&shared.inbox.stopped),
            },
            cpu: Budget::new(config.cpu_share, config.cpu_share * CPU_BURST.as_secs_f64()),
            now,
            spent: Spent::default(),
            shared,
        })
    }

    /// Moves on to `now`, and says how long it is until the CPU time spent is paid for.
    pub fn debt(&mut self, now: Instant) -> Duration {
        let passed = now.saturating_duration_since(std::mem::replace(&mut self.now, now));
        self.cpu.refill(passed);
        (self.reader.budget.iter()).for_each(|bytes| bytes.lock().refill(passed));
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

    /// Sketches, adapts and saves, as far as each is due.
    pub fn improve(&mut self) {
        self.refresh_sketches(false);
        self.publish();
        self.finish_reading();
        // The other half is kept for sketches, which matter more.
        if self.cpu.is_half_full() {
            self.adapt();
            self.refit_feedback(false);
        }
        self.refresh_vectors(false);
        self.forget_dropped();
        self.save_if_due();
    }

    /// Work that the app waits for is charged to no budget.
    pub fn unbudgeted(&mut self, job: impl FnOnce(&mut Self)) {
        let budget = self.reader.budget.take();
        job(self);
        self.reader.budget = budget;
    }

    pub fn publish(&mut self) {
        self.publish_snapshot(self.draft.clone());
    }

    pub(super) fn publish_snapshot(&self, snapshot: Snapshot) {
        self.shared.snapshot.store(Arc::new(snapshot));
        self.shared.inbox.announce_snapshot();
    }
}
