use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cpu_time::ThreadTime;
use parking_lot::Mutex;
use rayon::ThreadPool;
use warper_core::TableId;

use super::Shared;
use super::adapt::Learning;
use super::inbox::Mail;
use super::persist::Persistence;
use super::threads;
use super::vectors::VectorLearning;
use super::watch::Watch;
use crate::snapshot::Snapshot;
use crate::tables::{Budget, Reader};

/// Row counts wait this long at most, so that queries never have to wake the thread.
const ROUND: Duration = Duration::from_millis(100);

/// Background work may use this long a stretch of its CPU share at once: 3 s by default, which
/// covers the first sketches of TPC-H at scale 1.
const CPU_BURST: Duration = Duration::from_secs(30);

/// The background thread. It alone changes what Warper knows.
pub(crate) struct Worker {
    pub(super) shared: Arc<Shared>,
    /// The next snapshot.
    pub(super) draft: Snapshot,
    pub(super) watches: BTreeMap<TableId, Watch>,
    pub(super) learning: Learning,
    pub(super) vectors: VectorLearning,
    pub(super) persistence: Persistence,
    pub(super) reader: Reader,
    pub(super) cpu: Budget,
}

impl Worker {
    pub fn spawn(shared: Arc<Shared>) -> Result<(), Box<dyn std::error::Error>> {
        let (pool, quiet) = (threads::one()?, threads::one_of_low_priority()?);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let config = &shared.config;
        let bytes = config.read_bytes_per_hour as f64;
        let worker = Self {
            draft: Snapshot::default(),
            watches: BTreeMap::new(),
            learning: Learning::new(config),
            vectors: VectorLearning::default(),
            persistence: Persistence::default(),
            reader: Reader {
                runtime: Arc::new(runtime),
                budget: Some(Arc::new(Mutex::new(Budget::new(bytes / 3600.0, bytes)))),
                stopped: Arc::clone(&shared.inbox.stopped),
            },
            cpu: Budget::new(config.cpu_share, config.cpu_share * CPU_BURST.as_secs_f64()),
            shared,
        };
        pool.spawn(move || worker.run(&quiet));
        Ok(())
    }

    fn run(mut self, quiet: &ThreadPool) {
        let mut pause = Duration::ZERO;
        loop {
            let mut mail = self.shared.inbox.receive(self.cpu.debt(), pause);
            pause = ROUND;
            if self.reader.stopped.load(SeqCst) {
                return self.guarded(Self::save_on_exit);
            }
            let jobs = std::mem::take(&mut mail.jobs);
            let (urgent, unasked) = (mail.urgent, jobs.is_empty());
            let round = || {
                let started = ThreadTime::now();
                self.guarded(|worker| worker.take_in(mail));
                if unasked {
                    self.guarded(Self::improve);
                }
                self.cpu.spend(started.elapsed().as_secs_f64());
            };
            // Somebody waits for a job, and for the first sketch of a table.
            if urgent || !unasked {
                round()
            } else {
                quiet.install(round)
            }
            jobs.into_iter().for_each(|job| self.unbudgeted(job));
        }
    }

    fn take_in(&mut self, mail: Mail) {
        self.take_in_drops();
        self.load_if_due();
        self.watch_new(mail.tables, &mail.keys);
        self.poll_versions(false);
        self.vectors.want(mail.vectors, &mut self.draft);
        mail.feedback
            .into_iter()
            .for_each(|feedback| self.absorb(feedback));
    }

    fn improve(&mut self) {
        // A join may be waiting. It is worth its while only if the sketches are quick.
        if !self.has_quick_sketches() {
            self.publish();
        }
        self.refresh_sketches(false);
        self.publish();
        // The other half is kept for sketches, which matter more.
        if self.cpu.is_half_full() {
            self.adapt();
        }
        self.refresh_vectors(false);
        self.forget_dropped();
        self.save_if_due();
    }

    /// Work that the app waits for runs on all cores, and is charged to no budget.
    fn unbudgeted(&mut self, job: impl FnOnce(&mut Self) + Send) {
        let budget = self.reader.budget.take();
        match threads::all_cores() {
            Ok(pool) => pool.install(|| self.guarded(job)),
            Err(_) => self.guarded(job),
        }
        self.reader.budget = budget;
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            tracing::warn!("Warper's background work panicked; the last snapshot stays in use");
        }
    }

    pub(super) fn publish(&mut self) {
        self.shared.snapshot.store(Arc::new(self.draft.clone()));
        self.shared.inbox.announce_snapshot();
    }
}
