//! Without the `metrics` feature these do nothing.

use std::time::Duration;

#[cfg(feature = "metrics")]
pub(crate) fn count(name: &'static str, more: u64) {
    metrics::counter!(name).increment(more);
}

#[cfg(feature = "metrics")]
pub(super) fn time(name: &'static str, time: Duration) {
    metrics::histogram!(name).record(time);
}

#[cfg(all(feature = "metrics", not(feature = "df55")))]
pub(crate) fn level(name: &'static str, level: impl FnOnce() -> usize) {
    metrics::gauge!(name).set(level() as f64);
}

#[cfg(not(any(feature = "metrics", feature = "df55")))]
pub(crate) fn level(_: &'static str, _: impl FnOnce() -> usize) {}

#[cfg(not(feature = "metrics"))]
pub(crate) fn count(_: &'static str, _: u64) {}

#[cfg(not(feature = "metrics"))]
pub(super) fn time(_: &'static str, _: Duration) {}
