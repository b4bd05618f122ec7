//! What the operators that stand in for a nested loop have in common.
//!
//! | File | Job |
//! | --- | --- |
//! | `filter` | Finds the parts of a join's filter that read one input |
//! | `keys` | The equalities among them, and the hashes of their operands |
//! | `pairs` | Tests pairs of rows, and copies their columns |
//! | `marks` | Remembers which rows have a match |
//! | `output` | The rows that each type of join gives |

mod filter;
mod keys;
mod marks;
mod output;
mod pairs;

use datafusion::common::JoinSide;
pub use filter::{Comparison, on_one_input};
pub use keys::{Hashes, Key, hash_keys, hashes_as_it_compares};
pub use marks::Marks;
pub use output::Output;
pub use pairs::{PairTest, Pairs};

/// The index of `side` in a `[left, right]` array.
pub fn position(side: JoinSide) -> usize {
    usize::from(side == JoinSide::Right)
}
