//! When a model or a sketch is due for more work. Tables and vector columns share these rules.

use std::time::Duration;

/// Arrivals between two steps of adaptation; about the paper's 18.
pub(super) const ARRIVALS_PER_STEP: usize = 20;
/// How long a table that could not be read is left alone, unless it changes.
pub(super) const RETRY: Duration = Duration::from_secs(60);
/// A table is sketched again once this share of it has changed, which is about a sample's error.
const STALE_SHARE: f64 = 0.02;

/// Whether a changed `share` calls for a new sketch; with `exactly`, any change does.
pub(super) fn is_stale(share: f64, exactly: bool) -> bool {
    share >= STALE_SHARE || exactly && share > 0.0
}
