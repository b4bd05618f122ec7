//! The internals of a [`Warper`]: the state that its clones share, and its calls to the background
//! thread.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use datafusion::catalog::Session;
use datafusion::logical_expr::LogicalPlan;
use futures::channel::oneshot;

use super::Warper;
use crate::cache::Cache;
use crate::config::Config;
use crate::error::{Result, WarperError};
use crate::fallback::History;
use crate::learn::{Inbox, Job, Shared, Worker};
use crate::plan::StatisticsNeeded;
use crate::runtime::{self, Clock};
use crate::shapes::Shapes;
use crate::snapshot::Snapshot;
use crate::stages::{Analysis, Task};
use crate::tables::{Reader, Rereads, Table, TableUse, Tables};

/// Stops the background thread when dropped. The thread itself holds only [`Shared`].
pub(super) struct Handle {
    pub shared: Arc<Shared>,
    pub clock: Arc<Clock>,
    history: Arc<History>,
    shapes: Shapes,
    cache: Option<Cache>,
    /// Whether the thread could be started.
    pub started: OnceLock<bool>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.inbox.stop();
    }
}

impl Warper {
    pub(crate) fn with_config(config: Config) -> Self {
        let clock = Arc::new(Clock::new(config.manual_clock));
        let cache = Cache::new(config.cache_bytes);
        let shared = Arc::new(Shared {
            tables: Tables::new(config.table_hook.clone(), config.sketches),
            config,
            snapshot: ArcSwap::default(),
            inbox: Arc::default(),
            rereads: Rereads::default(),
        });
        Self(Arc::new(Handle {
            shared,
            clock,
            history: Arc::default(),
            shapes: Shapes::default(),
            cache,
            started: OnceLock::new(),
        }))
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.shared.config
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.0.shared.tables
    }

    pub(crate) fn inbox(&self) -> Arc<Inbox> {
        Arc::clone(&self.0.shared.inbox)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.0.shared.snapshot.load_full()
    }

    pub(crate) fn history(&self) -> &Arc<History> {
        &self.0.history
    }

    pub(crate) fn shapes(&self) -> &Shapes {
        &self.0.shapes
    }

    pub(crate) fn cache(&self) -> Option<&Cache> {
        self.0.cache.as_ref()
    }

    /// Tells the background thread of new tables and keys, and says whether any table is new.
    pub(crate) fn request(
        &self,
        needs: &StatisticsNeeded,
        snapshot: &Snapshot,
        session: &dyn Session,
    ) -> bool {
        let config = self.config();
        if !(config.sketches || config.learning) {
            return false;
        }
        let inbox = &self.0.shared.inbox;
        let new: Vec<_> = needs
            .tables
            .iter()
            .filter(|used| !snapshot.knows(used))
            .collect();
        if new.is_empty()
            && snapshot.keys.covers(&needs.keys)
            && snapshot.vector_columns.is_superset(&needs.vectors)
        {
            return false;
        }
        let reader = || Reader::session(session).ok();
        inbox.want(&new, needs, reader);
        self.start() && !new.is_empty()
    }

    /// Wakes the background thread, and waits for the sketches of `tables` for at `most` that long.
    /// Says whether it waited.
    ///
    /// The time counts from each table's first wait, so later queries do not wait again. If
    /// `is_held` says that a running plan is held back, the time counts from this call.
    pub(crate) async fn wait_for_sketches(
        &self,
        tables: &[TableUse],
        most: Duration,
        is_held: bool,
    ) -> bool {
        let snapshot = self.snapshot();
        let new = tables
            .iter()
            .filter(|used| !snapshot.knows(used) && self.may_sketch(&used.table));
        let new: Vec<_> = new.cloned().collect();
        let began = |used: &TableUse| {
            if is_held {
                Instant::now()
            } else {
                used.table.first_wait()
            }
        };
        let Some(since) = new.iter().map(began).max() else {
            return false;
        };
        self.0.shared.inbox.wake();
        if since.elapsed() >= most || self.0.clock.is_manual() {
            return false;
        }
        // A thread keeps the time, because the app's runtime may have no timer.
        let (shared, (done, waited)) = (Arc::clone(&self.0.shared), oneshot::channel::<()>());
        let timer = std::thread::Builder::new().spawn(move || {
            // A table that proves to be a copy of a stored table is retired, and is then known
            // under the stored id.
            let is_known =
                |used: &TableUse| shared.snapshot.load().knows(used) || used.table.is_retired();
            let known = || new.iter().all(is_known);
            shared
                .inbox
                .wait_for_snapshot(known, most.saturating_sub(since.elapsed()));
            drop(done);
        });
        waited.await.ok();
        timer.is_ok()
    }

    pub(crate) fn may_sketch(&self, table: &Table) -> bool {
        self.0.shared.readable_provider(table).is_some()
    }

    pub(crate) fn has_unread_table(&self, tables: &[TableUse]) -> bool {
        tables.iter().any(|used| !self.may_sketch(&used.table))
    }

    pub(super) async fn announce(
        &self,
        session: &dyn Session,
        plans: &[LogicalPlan],
    ) -> Result<Vec<Analysis>> {
        self.recognise(session, plans).await?;
        let snapshot = self.snapshot();
        let analyses = plans.iter().map(|plan| {
            let analysis = self.analyse(plan, session, &snapshot, Task::DESCRIBE)?;
            let tables: Vec<_> = analysis.needs.tables.iter().collect();
            let inbox = &self.0.shared.inbox;
            inbox.want(&tables, &analysis.needs, || Reader::session(session).ok());
            Ok(analysis)
        });
        analyses.collect()
    }

    pub(super) async fn in_background<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T> {
        self.answer(Inbox::ask, job).await
    }

    /// Like `in_background`, for a job that reads no table. Such a job does not wait behind long
    /// work.
    pub(super) async fn quickly<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T> {
        self.answer(Inbox::ask_quickly, job).await
    }

    async fn answer<T: Send + 'static>(
        &self,
        ask: fn(&Inbox, Job),
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T> {
        if !self.start() {
            return Err(WarperError::Background);
        }
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |worker| drop(reply.send(job(worker))));
        ask(&self.0.shared.inbox, job);
        answer.await.map_err(|_| WarperError::Background)
    }

    pub(super) fn start(&self) -> bool {
        *self.0.started.get_or_init(|| {
            let started = runtime::spawn(Arc::clone(&self.0.shared), Arc::clone(&self.0.clock));
            started
                .inspect_err(|error| tracing::warn!(%error, "Warper cannot start its thread"))
                .is_ok()
        })
    }
}
