//! What a statement costs, in measures that other work on the machine does not change.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cpu_time::ThreadTime;
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryPool, PeakRecordingPool, UnboundedMemoryPool,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use tokio::runtime::{Builder, Runtime};

/// Warper may take this many times stock's CPU time and memory, plus `SLACK`. The margin is wide
/// because tests compile Warper's planner without optimisation, and DataFusion with it.
const FACTOR: u32 = 5;
const SLACK: Cost = Cost {
    cpu: Duration::from_secs(2),
    bytes: 64 << 20,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub cpu: Duration,
    /// The most that the memory pool held.
    pub bytes: usize,
}

impl Cost {
    pub fn is_far_above(self, stock: Self) -> bool {
        self.cpu > stock.cpu * FACTOR + SLACK.cpu
            || self.bytes > stock.bytes * FACTOR as usize + SLACK.bytes
    }
}

/// The CPU time of one runtime's workers, and of the thread that blocks on it.
#[derive(Clone, Default)]
pub struct CpuClock(Arc<AtomicU64>);

impl CpuClock {
    pub fn runtime(&self) -> Runtime {
        let clock = self.clone();
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(4).enable_all();
        builder.on_thread_park(move || clock.add_own_thread());
        builder.build().unwrap()
    }

    fn add_own_thread(&self) {
        thread_local!(static COUNTED: Cell<Duration> = Cell::default());
        let now = ThreadTime::now().as_duration();
        self.0
            .fetch_add((now - COUNTED.replace(now)).as_micros() as u64, Relaxed);
    }

    fn now(&self) -> Duration {
        self.add_own_thread();
        Duration::from_micros(self.0.load(Relaxed))
    }
}

pub struct Meter {
    clock: CpuClock,
    pool: Arc<PeakRecordingPool>,
}

impl Meter {
    pub fn new(clock: &CpuClock, memory_limit: Option<usize>) -> Self {
        let pool: Arc<dyn MemoryPool> = match memory_limit {
            Some(bytes) => Arc::new(GreedyMemoryPool::new(bytes)),
            None => Arc::new(UnboundedMemoryPool::default()),
        };
        Self {
            clock: clock.clone(),
            pool: Arc::new(PeakRecordingPool::new(pool)),
        }
    }

    /// The runtime for the sessions that are to be measured.
    pub fn environment(&self) -> Arc<RuntimeEnv> {
        let builder = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&self.pool) as _);
        builder.build_arc().unwrap()
    }

    pub async fn measure<T>(&self, work: impl Future<Output = T>) -> (T, Cost) {
        self.pool.reset_peak();
        let started = self.clock.now();
        let outcome = work.await;
        let (cpu, bytes) = (self.clock.now() - started, self.pool.peak_reserved());
        (outcome, Cost { cpu, bytes })
    }
}
