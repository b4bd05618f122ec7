//! When a model or a sketch is due for more work. Tables and vector columns share these rules.

use std::time::Duration;

/// How many new sub-plans arrive between two steps of adaptation. The paper has 18.
pub(super) const ARRIVALS_PER_STEP: usize = 20;
/// How long a table that could not be read is left alone, unless it changes.
pub(super) const RETRY: Duration = Duration::from_secs(60);
/// A table is sketched again once this fraction of it has changed, which is about a sample's error.
const STALE_SHARE: f64 = 0.02;

/// Whether a table needs a new sketch, if the fraction `share` of it has changed. With `exactly`,
/// any change calls for one.
pub(super) fn is_stale(share: f64, exactly: bool) -> bool {
    share >= STALE_SHARE || exactly && share > 0.0
}
