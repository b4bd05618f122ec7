//! What kind of machine this is, how fast, and whether it is busy.

use std::env::consts::{ARCH, OS};
use std::hint::black_box;
use std::sync::LazyLock;
use std::thread;
use std::time::Instant;

use cpu_time::ThreadTime;
use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::compute::{sort_to_indices, take};

/// Enough rows to last several scheduler time slices, so that competition for the core shows.
const CALIBRATION_ROWS: u64 = 500_000;

/// The machine is busy if a calibration waits for a core for more than this fraction of its CPU
/// time.
const MAX_WAITING: f64 = 0.25;

/// Machines with the same description count as alike if their calibrations are within this factor.
/// An unoptimised build is far outside it.
const MAX_SPEED_GAP: f64 = 1.5;

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub description: String,
    pub calibration_ms: f64,
}

impl Machine {
    pub fn measure(partitions: usize) -> Self {
        let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let processor = processor.lines().find_map(|line| {
            let (_, name) = line.strip_prefix("model name")?.split_once(':')?;
            Some(format!(", {}", name.trim()))
        });
        let processor = processor.unwrap_or_default();
        let times = (0..3).map(|_| Calibration::run(partitions).ms);
        Self {
            description: format!("{OS} {ARCH}, {} cores{processor}", cores()),
            calibration_ms: times.fold(f64::INFINITY, f64::min),
        }
    }

    /// How many times longer the same work takes here than on `other`.
    pub fn slowness(&self, other: &Self) -> f64 {
        self.calibration_ms / other.calibration_ms
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.description == other.description
            && self.slowness(other).max(other.slowness(self)) <= MAX_SPEED_GAP
    }
}

/// One run of a fixed piece of work, on each core that a query would use.
pub(crate) struct Calibration {
    /// The CPU time of one thread.
    pub ms: f64,
    pub is_busy: bool,
}

impl Calibration {
    /// The work is an Arrow sort, so it is compiled as the engine is, and no session setting
    /// affects it.
    pub fn run(partitions: usize) -> Self {
        static VALUES: LazyLock<UInt64Array> = LazyLock::new(|| {
            let scrambled = |n: u64| (n * n).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            UInt64Array::from_iter_values((0..CALIBRATION_ROWS).map(scrambled))
        });
        let values = &*VALUES;
        let work = || {
            let started = ThreadTime::now();
            let order = sort_to_indices(values, None, None);
            black_box(order.and_then(|order| take(values, &order, None))).ok();
            started.elapsed()
        };
        let started = Instant::now();
        let cpu = thread::scope(|scope| {
            let others = Vec::from_iter((1..partitions.min(cores())).map(|_| scope.spawn(work)));
            let own = work();
            others
                .into_iter()
                .flat_map(|other| other.join())
                .fold(own, Ord::max)
        });
        Self {
            // A coarse clock may not have ticked.
            ms: (cpu.as_secs_f64() * 1e3).max(1.0),
            is_busy: started.elapsed() > cpu.mul_f64(1.0 + MAX_WAITING),
        }
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}
