//! The operators and distance functions that Warper adds to DataFusion.

#[cfg(feature = "df55")]
extern crate df55_datafusion as datafusion;

mod batches;
mod dictionaries;
mod disk;
mod feed;
mod join;
mod memory;
mod range;
mod ranks;
mod similarity;
mod spill;
mod stand_in;
mod stop;
mod top_k;
mod turn;
mod wanted;
mod window;
mod wrapper;

pub use dictionaries::has_narrow as has_narrow_dictionary;
pub use join::{Comparison, hashes_as_it_compares};
pub use range::{AsOf, Lookups, RangeJoinExec};
pub use similarity::{
    DistancePredicate, Nearest, NearestRowsExec, Operand, SimilarityJoinExec, SimilarityOptions,
    WithinExpr, distance_functions, is_distance_function, metric_of, with_kernel_searches,
    with_nearest_rows,
};
pub use spill::{SpillOptions, SpillingJoinExec, build_bytes, tracks_build_rows};
pub use stand_in::StandIn;
pub use stop::{Stop, Watcher, give_way, watch_pairs, watch_rows};
pub use top_k::BatchTopKExec;
pub use wanted::Wanted;
pub use warper_vector::Strategy;
pub use window::{FirstRowsExec, SortedWindowExec};
