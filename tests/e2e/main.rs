//! End-to-end tests, in one binary because each links all of DataFusion.

mod baseline;
#[path = "../support/beliefs.rs"]
mod beliefs;
mod bounded_work;
mod cache;
mod codec;
mod copies;
mod datasets;
mod decisions;
mod differential;
mod early_grouping;
mod embedding;
mod estimates;
mod extremes;
mod fallback;
mod faults;
mod files;
mod filter_counts;
#[path = "../support/forced.rs"]
mod forced;
mod forgetting;
mod guards;
mod identity;
mod key_estimates;
mod lake;
mod large_csv;
mod large_state;
mod latency_regression;
mod layers;
mod learning;
mod namesakes;
mod no_retry;
mod one_shot;
mod operators;
mod own_plan;
mod planning;
mod plans;
mod range_join;
mod replay;
#[path = "../support/rows.rs"]
mod rows;
mod shared_subplans;
mod shop;
mod similarity_join;
mod similarity_plans;
mod simulator;
mod spilling_join;
mod state;
mod statements;
mod switching;
mod top_k;
#[path = "../support/workload.rs"]
mod workload;
