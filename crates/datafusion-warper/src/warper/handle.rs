//! What is behind a [`Warper`]: the state that it shares, and its ways to the background thread.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use datafusion::catalog::Session;
use datafusion::datasource::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use futures::channel::oneshot;

use crate::analyse::{Analysis, Found, Scope, analyse};
use crate::builder::Config;
use crate::cost::CostModel;
use crate::describe::Conditions;
use crate::error::Result;
use crate::learn::{Inbox, Worker};
use crate::snapshot::Snapshot;
use crate::tables::{Reader, Table, TableUse, Tables};
use crate::{Decision, Warper, WarperError};

/// Stops the background thread when dropped. The thread itself holds only [`Shared`].
pub(super) struct Handle {
    pub shared: Arc<Shared>,
    /// Whether the thread could be started.
    started: OnceLock<bool>,
}

/// What queries and the background thread both reach.
pub(crate) struct Shared {
    pub config: Config,
    pub tables: Tables,
    pub snapshot: ArcSwap<Snapshot>,
    pub inbox: Arc<Inbox>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.inbox.stop();
    }
}

/// What an analysis is for.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub decision: Option<Decision>,
    pub estimate: bool,
    pub reorder: bool,
}

impl Task {
    pub const DESCRIBE: Self = Self {
        decision: None,
        estimate: false,
        reorder: false,
    };
    pub const ESTIMATE: Self = Self {
        estimate: true,
        ..Self::DESCRIBE
    };
}

impl Warper {
    pub(crate) fn with_config(config: Config) -> Self {
        let shared = Arc::new(Shared {
            config,
            tables: Tables::default(),
            snapshot: ArcSwap::default(),
            inbox: Arc::default(),
        });
        Self(Arc::new(Handle {
            shared,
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

    pub(crate) fn analyse(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
        snapshot: &Snapshot,
        task: Task,
    ) -> datafusion::common::Result<Analysis> {
        let (config, execution) = (self.config(), &session.config_options().execution);
        let own = config
            .overrides
            .iter()
            .find(|(to, _)| Some(*to) == task.decision);
        let conditions = Conditions {
            allowed_functions: &config.allowed_functions,
            runtime: session.runtime_env(),
            props: session.execution_props(),
            time_zone: execution.time_zone.as_ref().map(|zone| zone.as_str()),
        };
        let scope = Scope {
            tables: self.tables(),
            snapshot,
            conditions: &conditions,
            estimator: own
                .map(|(_, estimator)| estimator)
                .or(config.estimator.as_ref())
                .map(Arc::as_ref),
            costs: CostModel::new(execution.target_partitions),
            estimate: task.estimate,
            reorder: task.reorder,
        };
        analyse(plan, scope)
    }

    /// Tells the background thread of new tables and keys, and says whether any table is new.
    pub(crate) fn request(
        &self,
        found: &Found,
        snapshot: &Snapshot,
        session: &dyn Session,
    ) -> bool {
        let config = self.config();
        if !(config.sketches || config.learning) {
            return false;
        }
        let inbox = &self.0.shared.inbox;
        let new: Vec<_> = found
            .tables
            .iter()
            .filter(|used| !snapshot.knows(used))
            .collect();
        if new.is_empty()
            && snapshot.keys.covers(&found.keys)
            && snapshot.vector_columns.is_superset(&found.vectors)
        {
            return false;
        }
        let reader = || Reader::session(session).ok();
        inbox.want(&new, found, reader);
        if !new.is_empty() {
            inbox.wake();
        }
        self.start() && !new.is_empty()
    }

    /// Waits until `tables` have been looked at, but for each table only once.
    pub(crate) async fn wait_for_sketches(&self, tables: &[TableUse], most: Duration) {
        let snapshot = self.snapshot();
        let new = tables
            .iter()
            .filter(|used| !snapshot.knows(used) && self.may_sketch(used));
        let new: Vec<_> = new.cloned().collect();
        let Some(since) = new.iter().map(|used| used.table.first_wait()).max() else {
            return;
        };
        if since.elapsed() >= most {
            return;
        }
        // A thread keeps the time, because the app's runtime may have no timer.
        let (shared, (done, waited)) = (Arc::clone(&self.0.shared), oneshot::channel::<()>());
        let timer = std::thread::Builder::new().spawn(move || {
            let known = || new.iter().all(|used| shared.snapshot.load().knows(used));
            shared
                .inbox
                .wait_for_snapshot(known, most.saturating_sub(since.elapsed()));
            drop(done);
        });
        if timer.is_ok() {
            waited.await.ok();
        }
    }

    fn may_sketch(&self, used: &TableUse) -> bool {
        self.0.shared.readable_provider(&used.table).is_some()
    }

    pub(super) fn announce(
        &self,
        session: &dyn Session,
        plans: &[LogicalPlan],
    ) -> Result<Vec<Analysis>> {
        let snapshot = self.snapshot();
        let analyses = plans.iter().map(|plan| {
            let analysis = self.analyse(plan, session, &snapshot, Task::DESCRIBE)?;
            let tables: Vec<_> = analysis.found.tables.iter().collect();
            let inbox = &self.0.shared.inbox;
            inbox.want(&tables, &analysis.found, || Reader::session(session).ok());
            Ok(analysis)
        });
        analyses.collect()
    }

    pub(super) async fn in_background<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T> {
        if !self.start() {
            return Err(WarperError::Background);
        }
        let (reply, answer) = oneshot::channel();
        self.0
            .shared
            .inbox
            .ask(Box::new(move |worker| drop(reply.send(job(worker)))));
        answer.await.map_err(|_| WarperError::Background)
    }

    pub(super) fn start(&self) -> bool {
        *self.0.started.get_or_init(|| {
            let started = Worker::spawn(Arc::clone(&self.0.shared));
            started
                .inspect_err(|error| tracing::warn!(%error, "Warper cannot start its thread"))
                .is_ok()
        })
    }
}

impl Shared {
    /// The table's provider, if it is still there and Warper may read it.
    pub fn readable_provider(&self, table: &Table) -> Option<Arc<dyn TableProvider>> {
        let provider = self.tables.readable_provider(table);
        provider.filter(|_| self.config.sketches)
    }
}
