use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::memory::Allowance;

/// A `TaskContext` for one hash join, whose peak memory `allowance` has already reserved.
///
/// A refusal by the pool would fail DataFusion's join, so this context's pool never refuses.
pub fn prepaid(allowance: Arc<Allowance>, context: &TaskContext) -> Arc<TaskContext> {
    let used = AtomicUsize::new(0);
    let runtime = RuntimeEnv {
        memory_pool: Arc::new(PrepaidPool { allowance, used }),
        ..RuntimeEnv::clone(&context.runtime_env())
    };
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone(),
        // No function registries are needed, since a physical plan holds the functions that it
        // calls.
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        Arc::new(runtime),
    ))
}

#[derive(Debug)]
struct PrepaidPool {
    allowance: Arc<Allowance>,
    used: AtomicUsize,
}

impl MemoryPool for PrepaidPool {
    fn name(&self) -> &str {
        "prepaid"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        let used = self.used.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if used > self.allowance.held() {
            self.allowance.try_hold(used);
        }
    }

    /// The join frees no memory before its peak, so from here on the allowance can shrink too.
    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let used = self.used.fetch_sub(bytes, Ordering::Relaxed) - bytes;
        self.allowance.keep(used);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

impl fmt::Display for PrepaidPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
