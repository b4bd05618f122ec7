use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use datafusion::catalog::Session;
use datafusion::datasource::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use futures::channel::oneshot;
use warper_core::{Estimate, Query};

use crate::analyse::{Analysis, Found, Scope, analyse, named_plainly};
use crate::builder::Config;
use crate::cost::CostModel;
use crate::describe::Conditions;
use crate::error::Result;
use crate::learn::{Inbox, Worker};
use crate::snapshot::Snapshot;
use crate::tables::{Reader, TableUse, Tables};
use crate::{Decision, WarperBuilder, WarperError};

/// What Warper knows and learns. Clones share it, across sessions and threads.
///
/// Its background thread stops when the last clone and the last session are dropped.
#[derive(Clone)]
pub struct Warper(Arc<Handle>);

/// Stops the background thread when dropped. The thread itself holds only [`Shared`].
struct Handle {
    shared: Arc<Shared>,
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

impl Default for Warper {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Warper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warper").finish_non_exhaustive()
    }
}

/// The methods that take plans expect optimized ones, as `DataFrame::into_optimized_plan` gives.
impl Warper {
    /// A Warper with the default settings.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> WarperBuilder {
        WarperBuilder::default()
    }

    /// Lets Warper read a table that is neither in memory nor in local files. It must be
    /// possible to scan the table any number of times.
    pub fn allow_scans(&self, table: &Arc<dyn TableProvider>) {
        self.tables().allow_scans(table);
        self.data_changed(table);
    }

    /// Reports a change to a table. Warper notices SQL statements, changed files and changed
    /// `MemTable`s by itself within a second; this is for other providers, or to be prompt.
    pub fn data_changed(&self, table: &Arc<dyn TableProvider>) {
        self.tables()
            .find(table)
            .inspect(|table| table.note_change());
        self.0.shared.inbox.wake();
    }

    /// Finishes the sketches that `plans` need, now, on all cores and outside any budget.
    pub async fn prepare(&self, session: &dyn Session, plans: &[LogicalPlan]) -> Result<()> {
        self.announce(session, plans)?;
        self.in_background(Worker::sketch_now).await?
    }

    /// Prepares `plans`, then counts their sub-plans without running them and learns from those.
    pub async fn learn(&self, session: &dyn Session, plans: &[LogicalPlan]) -> Result<()> {
        self.prepare(session, plans).await?;
        let snapshot = self.snapshot();
        let task = Task {
            reorder: true,
            ..Task::ESTIMATE
        };
        let analyses = plans
            .iter()
            .map(|plan| self.analyse(plan, session, &snapshot, task));
        let analyses = analyses.collect::<datafusion::common::Result<_>>()?;
        self.in_background(|worker| worker.study(analyses)).await
    }

    /// Waits until the queries that have finished, and the changes to tables, have been taken in.
    pub async fn settle(&self) -> Result<()> {
        self.in_background(Worker::sketch_now).await?
    }

    /// Saves what has been learned to the [`StateStore`](crate::StateStore), if there is one.
    pub async fn save(&self) -> Result<()> {
        Ok(self.in_background(Worker::save).await??)
    }

    /// How many rows `plan` returns, by what is known now. It reads no table and learns nothing.
    pub fn estimate(&self, session: &dyn Session, plan: &LogicalPlan) -> Result<Option<Estimate>> {
        let analysis = self.analyse(plan, session, &self.snapshot(), Task::ESTIMATE)?;
        Ok(analysis.root.note.estimate)
    }

    /// The exact rows of each plan that is a filter or an acyclic inner join, counted without
    /// running it. Any other plan gets `None`.
    pub async fn count(
        &self,
        session: &dyn Session,
        plans: &[LogicalPlan],
    ) -> Result<Vec<Option<u64>>> {
        let analyses = self.announce(session, plans)?.into_iter();
        let queries = analyses.map(|analysis| Some(analysis.root.note.subject?.to_query()));
        let queries: Vec<_> = queries.collect();
        self.in_background(move |worker| worker.count_now(queries))
            .await
    }

    /// `plan` as an app's own [`Estimator`](warper_core::Estimator) is asked about it, if it is
    /// a filter or an inner join of tables.
    pub fn describe(&self, session: &dyn Session, plan: &LogicalPlan) -> Option<Query> {
        let analysis = self
            .analyse(plan, session, &self.snapshot(), Task::DESCRIBE)
            .ok()?;
        Some(named_plainly(analysis.root.note.subject?.to_query()))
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
    const DESCRIBE: Self = Self {
        decision: None,
        estimate: false,
        reorder: false,
    };
    const ESTIMATE: Self = Self {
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

    fn announce(&self, session: &dyn Session, plans: &[LogicalPlan]) -> Result<Vec<Analysis>> {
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

    async fn in_background<T: Send + 'static>(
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

    fn start(&self) -> bool {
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
    pub fn readable_provider(
        &self,
        table: &crate::tables::Table,
    ) -> Option<Arc<dyn TableProvider>> {
        use crate::tables::Storage::{LocalFiles, Memory};
        let provider = table.provider().filter(|_| self.config.sketches)?;
        (matches!(table.storage, Memory | LocalFiles) || self.tables.is_opted_in(&provider))
            .then_some(provider)
    }
}
