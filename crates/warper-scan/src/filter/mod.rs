//! Evaluates and counts conjunctions of filters on one table, as SQL does.
//!
//! In these files a *key* is an integer that sorts as a column's value does, and a *span* is a
//! range of keys. The files build on each other in this order:
//!
//! | File | Job |
//! | --- | --- |
//! | `value` | Reads one value of a column |
//! | `keys` | Maps values to keys, and filters to spans |
//! | `bits` | The SIMD kernel that turns comparisons into bit masks |
//! | `coding` | Ranks strings and floats, so that they too compare as small integers |
//! | `mask` | The rows of a batch that pass some filters |
//! | `block` | Packs a run of rows once, to count many predicates on it |
//! | `conjunctions` | Chooses the columns to pack, and tests the rest as they are |
//! | `masks` | Marks the passing rows of a whole table, for many predicates |
//! | `stream` | Counts in one pass over a table of any size |
//! | `prepared` | Clusters a table in memory, so that most blocks need no scan |

mod bits;
mod block;
mod coding;
mod conjunctions;
mod keys;
mod mask;
mod masks;
mod prepared;
mod stream;
#[cfg(test)]
mod tests;
mod value;

pub use bits::vectorized;
pub use mask::mask;
pub use masks::{Mask, Masks};
pub use prepared::PreparedTable;
pub use stream::{blocks, count_filters};
pub use value::{supports, value_at};
