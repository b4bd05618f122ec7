//! Distances in SQL, and a join on them.
//!
//! | File | Job |
//! | --- | --- |
//! | `functions` | The distances that DataFusion lacks |
//! | `predicate` | Recognises a bound on a distance, in logical and physical expressions |
//! | `exec`, `options` | The plan node |
//! | `passes` | Indexes one side, whole or a chunk at a time |
//! | `shared` | Spreads the other side over the partitions |
//! | `matcher` | Turns the pairs that an index finds into rows |

mod exec;
mod functions;
mod matcher;
mod options;
mod passes;
mod predicate;
mod shared;

use datafusion::common::DataFusionError;
use warper_vector::VectorError;

pub use exec::SimilarityJoinExec;
pub use functions::{distance_functions, is_distance_function};
pub use options::SimilarityOptions;
pub use predicate::{DistancePredicate, Operand};

fn failed(error: VectorError) -> DataFusionError {
    DataFusionError::Execution(error.to_string())
}
