//! The one way to stop work that has started.
//!
//! Dropping a query takes effect only when its tasks yield, and a join may work for hours without
//! yielding. So Warper's own operators call [`give_way`] between bounded pieces of work.
//! DataFusion's joins cannot be changed, so [`Stop::watch`] has them look at a [`Stop`] as they try
//! pairs and give rows. Background work looks at a `Stop` for each batch that it reads.

mod pairs;
mod rows;

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

pub use self::pairs::watch_pairs;
pub use self::rows::watch_rows;

type Plan = Arc<dyn ExecutionPlan>;

/// Yields to the runtime, so that it can run other tasks, or end this one if its query was dropped.
pub async fn give_way() {
    tokio::task::yield_now().await;
}

/// Observes the work of a running plan, and can pause or end the plan.
pub trait Watcher: Debug + Send + Sync + 'static {
    /// Called when a node outputs `rows` rows, or a join tries that many pairs. Returning an error
    /// ends the plan.
    fn count(&self, rows: usize) -> Result<()>;

    /// Pauses the watched node: it is not polled for its next batch until this returns `Ready`.
    fn poll_open(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }
}

/// A deadline by which some work must end. A new `Stop` has no deadline, and clones share one.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    deadline: Arc<Mutex<Option<Instant>>>,
    outer: Option<Arc<Stop>>,
}

impl Stop {
    /// A `Stop` for a part of this work. It is due after `time`, or as soon as `self` is due.
    pub fn within(&self, time: Duration) -> Self {
        Self {
            deadline: Arc::new(Mutex::new(Instant::now().checked_add(time))),
            outer: Some(Arc::new(self.clone())),
        }
    }

    /// Ends the work after `time`, unless it must end sooner already.
    pub fn stop_in(&self, time: Duration) {
        let mut deadline = self.deadline.lock();
        let both = deadline.iter().copied();
        *deadline = both.chain(Instant::now().checked_add(time)).min();
    }

    /// Ends the work now.
    pub fn stop(&self) {
        self.stop_in(Duration::ZERO);
    }

    /// Whether the work must end.
    pub fn is_due(&self) -> bool {
        let is_due = (*self.deadline.lock()).is_some_and(|deadline| deadline <= Instant::now());
        is_due || self.outer.as_ref().is_some_and(|outer| outer.is_due())
    }

    /// Fails if the work must end.
    pub fn check(&self) -> Result<()> {
        if self.is_due() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        Ok(())
    }

    /// Whether `error` says that work was stopped.
    pub fn has_caused(error: &DataFusionError) -> bool {
        matches!(error.find_root(), DataFusionError::IoError(error)
            if error.kind() == io::ErrorKind::Interrupted)
    }

    /// Makes the joins of `plan` fail once the work must end. The output of `EXPLAIN` is unchanged.
    pub fn watch(&self, plan: Plan) -> Result<Plan> {
        let watcher: Arc<dyn Watcher> = Arc::new(self.clone());
        let watched = plan.transform_up(|node| {
            if node.children().len() != 2 {
                return Ok(Transformed::no(node));
            }
            let join = watch_pairs(node, &watcher)?;
            Ok(Transformed::yes(watch_rows(join, Arc::clone(&watcher))))
        });
        Ok(watched?.data)
    }
}

impl Watcher for Stop {
    fn count(&self, _: usize) -> Result<()> {
        self.check()
    }
}
