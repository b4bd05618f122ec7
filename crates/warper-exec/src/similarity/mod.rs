//! Distances in SQL, and the joins and searches on them.
//!
//! | File | Job |
//! | --- | --- |
//! | `functions` | The distances that DataFusion lacks |
//! | `predicate` | Recognises a bound on a distance or an order by one, in logical and physical expressions |
//! | `exec`, `options` | The join's plan node |
//! | `condition`, `nearest` | What the join matches, and how many pairs of each row it must give |
//! | `passes` | Indexes one side, whole or a chunk at a time |
//! | `shared` | Spreads the other side over the partitions |
//! | `matcher` | Streams that side past the index |
//! | `search` | Filters and top-k sorts by the distance from one point |

mod condition;
mod exec;
mod functions;
mod matcher;
mod nearest;
mod options;
mod passes;
mod predicate;
mod search;
mod shared;

use datafusion::common::DataFusionError;
use warper_vector::VectorError;

pub use exec::SimilarityJoinExec;
pub use functions::{distance_functions, is_distance_function, metric_of};
pub use nearest::Nearest;
pub use options::SimilarityOptions;
pub use predicate::{DistancePredicate, Operand};
pub use search::{NearestRowsExec, WithinExpr, with_kernel_searches, with_nearest_rows};

fn failed(error: VectorError) -> DataFusionError {
    DataFusionError::Execution(error.to_string())
}
