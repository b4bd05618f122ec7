//! End-to-end tests, in one binary because each links all of DataFusion.

mod datasets;
mod files;
mod filter_counts;
#[path = "../support/forced.rs"]
mod forced;
mod operators;
mod similarity_join;
mod similarity_plans;
mod spilling_join;
