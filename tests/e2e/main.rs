//! End-to-end tests, in one binary because each links all of DataFusion.

mod datasets;
mod files;
mod filter_counts;
mod operators;
#[path = "../support/spill_everywhere.rs"]
mod spill_everywhere;
mod spilling_join;
