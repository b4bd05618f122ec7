//! What the cache of columns has done for a table.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

/// The weight of the newest row group in [`CacheUse::recent_share`]. Arbitrary.
#[cfg_attr(feature = "df55", allow(dead_code))]
const NEWEST_WEIGHT: f64 = 0.25;

/// A table's hits and misses in the cache. Each counts one column of one row group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CacheUse {
    pub hits: u64,
    pub misses: u64,
    /// A moving average of the hit rate.
    pub recent_share: f64,
}

impl CacheUse {
    #[cfg_attr(feature = "df55", allow(dead_code))]
    pub fn add(&mut self, hits: u64, misses: u64) {
        let share = hits as f64 / (hits + misses).max(1) as f64;
        self.recent_share += NEWEST_WEIGHT * (share - self.recent_share);
        self.hits += hits;
        self.misses += misses;
    }
}

type Plan = Arc<dyn ExecutionPlan>;

/// An extension of a `SessionConfig`. It rewrites a background scan to read from the cache without
/// filling it.
#[cfg_attr(feature = "df55", allow(dead_code))]
pub(crate) struct BackgroundScans(pub Box<dyn Fn(Plan) -> Plan + Send + Sync>);
