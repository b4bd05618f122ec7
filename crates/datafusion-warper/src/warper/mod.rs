//! [`Warper`], the handle that an app holds. This file has its main public methods.
//!
//! | File, in reading order | Job |
//! | --- | --- |
//! | `builder` | the settings that all sessions of one Warper share |
//! | `handle` | the shared state, and the calls to the background thread |
//! | `analyse` | runs the planning stages with one session's settings |
//! | `forget` | forgets tables, on request or when they are dropped |
//! | `replay` | the methods that only simulations and tests use |

mod analyse;
mod builder;
mod forget;
mod handle;
mod replay;

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use warper_core::{Estimate, Query};

pub(crate) use self::analyse::{costs_of, memory_of};
pub use self::builder::WarperBuilder;
use self::handle::Handle;
use crate::bind::named_plainly;
use crate::error::Result;
use crate::learn::Worker;
use crate::plan::StatisticsNeeded;
use crate::stages::Task;
use crate::tables::Reader;

/// What Warper knows and learns. Clones share it, across sessions and threads.
///
/// Its background thread stops when the last clone and the last session are dropped.
#[derive(Clone)]
pub struct Warper(Arc<Handle>);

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
        self.allow_retries(table);
        self.data_changed(table);
    }

    /// Says that a provider of the app's own gives the same rows if it is scanned again, so that
    /// another plan may take over a statement that reads it. Warper itself still does not read it.
    pub fn allow_retries(&self, table: &Arc<dyn TableProvider>) {
        self.0.shared.rereads.declare(table, true);
    }

    /// Says that a table of files or in memory must be scanned only once for each statement. Warper
    /// assumes that of any other provider until [`Self::allow_retries`] says otherwise.
    pub fn scan_once(&self, table: &Arc<dyn TableProvider>) {
        self.0.shared.rereads.declare(table, false);
    }

    /// Reports a change to a table. Warper notices SQL statements, changed files and changed
    /// `MemTable`s by itself within a second; this is for other providers, or to be prompt.
    pub fn data_changed(&self, table: &Arc<dyn TableProvider>) {
        if let Some(table) = self.tables().find(table) {
            table.note_change();
        }
        // Wake the thread only if it has started. Otherwise its first round would begin at once,
        // and compete with the first query.
        if self.0.started.get().is_some() {
            self.0.shared.inbox.wake();
        }
    }

    /// Waits until the tables of `plans` have been looked up in the stored state, if there is any.
    ///
    /// Without this call, the look-up happens in the background. If a table's files were copied
    /// from elsewhere, a first query may then fail to use the table's stored state, or to add to
    /// it.
    pub async fn recognise(&self, session: &dyn Session, plans: &[LogicalPlan]) -> Result<()> {
        if self.config().store.is_none() {
            return Ok(());
        }
        let (snapshot, mut new) = (self.snapshot(), Vec::new());
        for plan in plans {
            let analysis = self.analyse(plan, session, &snapshot, Task::DESCRIBE)?;
            new.extend((analysis.needs.tables.into_iter()).filter(|used| !snapshot.knows(used)));
        }
        if new.is_empty() {
            return Ok(());
        }
        let reader = || Reader::session(session).ok();
        (self.inbox()).want(&Vec::from_iter(&new), &StatisticsNeeded::default(), reader);
        self.in_background(|_| ()).await
    }

    /// Finishes the sketches that `plans` need, now, on all cores and outside any budget.
    pub async fn prepare(&self, session: &dyn Session, plans: &[LogicalPlan]) -> Result<()> {
        let analyses = self.announce(session, plans).await?;
        let tables = analyses.into_iter().flat_map(|own| own.needs.tables);
        let tables = Vec::from_iter(tables.map(|used| used.table.id.clone()));
        self.in_background(move |worker| worker.sketch_now(|id| tables.contains(id)))
            .await?
    }

    /// Prepares `plans`, then counts their sub-plans without running them and learns from those.
    pub async fn learn(&self, session: &dyn Session, plans: &[LogicalPlan]) -> Result<()> {
        self.prepare(session, plans).await?;
        let reports = plans.iter().map(|plan| self.report_of(session, plan));
        let reports = reports.collect::<Result<_>>()?;
        self.in_background(|worker| worker.study(reports)).await
    }

    /// Waits until finished queries, changed tables and any newer stored state have been taken in.
    pub async fn settle(&self) -> Result<()> {
        self.in_background(Worker::sync_now).await?;
        let sketched = self
            .in_background(|worker| worker.sketch_now(|_| true))
            .await?;
        self.in_background(|worker| worker.refit_feedback(true))
            .await?;
        sketched
    }

    /// Saves what has been learned to the [`StateStore`](crate::StateStore), if there is one. It
    /// does not wait for a sketch that is being made; [`Self::settle`] does.
    pub async fn save(&self) -> Result<()> {
        Ok(self.quickly(Worker::save).await??)
    }

    /// How many rows `plan` returns, by what is known now. It reads no table and learns nothing.
    pub fn estimate(&self, session: &dyn Session, plan: &LogicalPlan) -> Result<Option<Estimate>> {
        let analysis = self.analyse(plan, session, &self.snapshot(), Task::ESTIMATE)?;
        Ok(analysis.root.estimate)
    }

    /// The exact rows of each plan that is a filter or an acyclic inner join, counted without
    /// running it. Any other plan gets `None`.
    pub async fn count(
        &self,
        session: &dyn Session,
        plans: &[LogicalPlan],
    ) -> Result<Vec<Option<u64>>> {
        let analyses = self.announce(session, plans).await?.into_iter();
        let queries = analyses.map(|analysis| Some(analysis.root.subplan?.to_query()));
        let queries: Vec<_> = queries.collect();
        self.in_background(move |worker| worker.count_now(queries))
            .await
    }

    /// The `Query` that an app's own [`Estimator`](warper_core::Estimator) is asked about for
    /// `plan`. `None` unless the plan is a filter or an inner join of tables.
    pub fn describe(&self, session: &dyn Session, plan: &LogicalPlan) -> Option<Query> {
        let analysis = self
            .analyse(plan, session, &self.snapshot(), Task::DESCRIBE)
            .ok()?;
        Some(named_plainly(analysis.root.subplan?.to_query()))
    }
}
