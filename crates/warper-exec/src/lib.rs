//! The operators and distance functions that Warper adds to DataFusion.
//!
//! Most operators here wrap one of DataFusion's and take its place in a physical plan. This crate
//! only runs them: `datafusion-warper` decides where they are used. Each folder can be read on its
//! own, except that `range` and `similarity` build on `join`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `spill` | A hash join that spills to disk |
//! | `join` | What the range join and the similarity join share |
//! | `range` | A join on inequalities, or on equalities under an `OR` |
//! | `similarity` | Distance functions, and joins and searches on them |
//! | `top_k` | `ORDER BY ... LIMIT` for large limits |
//! | `window` | Faster window functions, and a filter that shrinks the input of a rank |
//! | `wanted` | Finds the nodes of which only the first rows in some order are used |
//! | `stop`, `turn` | Cancelling work, and yielding to the runtime |
//! | `stand_in`, `wrapper`, `feed` | Wrapping DataFusion's operators, and feeding them streams |
//! | `memory`, `disk` | Memory budgets and spill files |
//! | `batches`, `dictionaries`, `ranks` | Helpers for Arrow data |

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
