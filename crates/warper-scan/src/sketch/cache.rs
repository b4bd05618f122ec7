use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::buffer::BooleanBuffer;

use super::frequencies::{Frequencies, MAX_COMMON};

/// How many results are cached. Each holds a bit for every sampled row. Arbitrary.
const SLOTS: usize = 32;

/// The result of some filters on a table's sample.
#[derive(Clone)]
pub(super) struct FilterResult {
    /// For each sampled row, whether it passes.
    pub passing: BooleanBuffer,
    pub scaling: Scaling,
}

/// How to scale the sampled rows that pass up to the whole table.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub rows: f64,
    /// The variance of the logarithm of `rows` that comes from sampling.
    pub variance: f64,
    /// The further variance from filters that are too costly to run on the whole sample.
    pub thinning_variance: f64,
    /// What the hits' weights are multiplied by, so that with `spread` they add up to `rows`.
    pub scale: f64,
    /// The fraction of the table's rows that is assumed to pass although no hit represents it.
    pub spread: f64,
}

/// Results that were recently computed from one sample. They depend on nothing else, so caching
/// them changes no estimate. Clones share the cache.
#[derive(Clone, Default)]
pub(super) struct SampleCache {
    pub filters: RecentResults<FilterResult>,
    pub frequencies: RecentResults<Arc<Frequencies>>,
}

impl SampleCache {
    pub fn max_bytes(sampled_rows: usize) -> usize {
        let listed = sampled_rows.min(MAX_COMMON) * size_of::<(u64, f64)>();
        SLOTS * (size_of::<FilterResult>() + sampled_rows / 8 + size_of::<Frequencies>() + listed)
    }
}

#[derive(Clone)]
pub(super) struct RecentResults<T>(Arc<Mutex<Vec<(u64, T)>>>);

impl<T> Default for RecentResults<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> RecentResults<T> {
    pub fn get_or_make(&self, key: u64, make: impl FnOnce() -> Option<T>) -> Option<T> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, outcome)) = lock().iter().find(|(known, _)| *known == key) {
            return Some(outcome.clone());
        }
        let outcome = make()?;
        let mut entries = lock();
        entries.truncate(SLOTS - 1);
        entries.insert(0, (key, outcome.clone()));
        Some(outcome)
    }
}

impl fmt::Debug for SampleCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SampleCache")
    }
}
