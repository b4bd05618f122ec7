//! Without the `metrics` feature these do nothing.

use std::time::Duration;

#[cfg(feature = "metrics")]
pub(super) fn count(name: &'static str, more: u64) {
    metrics::counter!(name).increment(more);
}

#[cfg(feature = "metrics")]
pub(super) fn time(name: &'static str, time: Duration) {
    metrics::histogram!(name).record(time);
}

#[cfg(not(feature = "metrics"))]
pub(super) fn count(_: &'static str, _: u64) {}

#[cfg(not(feature = "metrics"))]
pub(super) fn time(_: &'static str, _: Duration) {}
