//! Replays data and workload drifts and measures what adaptation is worth.

pub mod files;
