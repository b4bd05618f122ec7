//! Stops the statement that is running, on Ctrl-C or a time-out.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use warper_exec::Stop;

/// The last physical optimizer rule of a session. It holds the `Stop` of the running statement.
#[derive(Debug, Default)]
pub struct Interrupt(Mutex<Stop>);

impl Interrupt {
    /// Makes the joins of every plan fail until [`Self::resume`]. Returns whether it was already
    /// stopped.
    pub fn stop(&self) -> bool {
        let stop = self.current();
        let was_due = stop.is_due();
        stop.stop();
        was_due
    }

    /// Lets new plans run, and returns whether the earlier ones were stopped. Those stay stopped.
    pub fn resume(&self) -> bool {
        std::mem::take(&mut *self.current()).is_due()
    }

    fn current(&self) -> MutexGuard<'_, Stop> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PhysicalOptimizerRule for Interrupt {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.current().watch(plan)
    }

    fn name(&self) -> &str {
        "interruptible_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
