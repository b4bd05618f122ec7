//! The operators and distance functions that Warper adds to DataFusion.

mod batches;
mod dictionaries;
mod disk;
mod feed;
mod memory;
mod range;
mod similarity;
mod spill;
mod top_k;
mod wrapper;

pub use range::RangeJoinExec;
pub use similarity::{
    DistancePredicate, Nearest, Operand, SimilarityJoinExec, SimilarityOptions, Wanted,
    distance_functions, is_distance_function, metric_of, with_kernel_searches,
};
pub use spill::{SpillOptions, SpillingJoinExec, build_bytes};
pub use top_k::BatchTopKExec;
pub use warper_vector::Strategy;
