//! Finds the pairs of points that are near each other.
//!
//! | File | Job |
//! | --- | --- |
//! | `index` | Lays one side out for the kernels |
//! | `search` | Pairs rows of the other side (the queries) with the index, a tile at a time |
//! | `classes` | Sorts either side's rows by their keys, and by whether they can be measured |
//! | `limits` | How far each row still needs to look for its nearest pairs |
//! | `from_point` | Filters and nearest rows for a single point, which need no index |

mod classes;
mod from_point;
mod index;
mod limits;
mod search;

pub use classes::Keys;
pub use from_point::{NearestRows, Within, within};
pub use index::Index;
pub use limits::DistanceLimits;
pub use search::{Nulls, PairSearch};

/// How a similarity join finds its pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Strategy {
    /// Measures every pair with equal keys, a cache-sized tile at a time.
    Blocked,
    /// Clusters one side, and skips the segments that the triangle inequality rules out.
    Pruned,
}

/// One side of a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The column in the [`Index`].
    Indexed,
    /// The column that is searched for.
    Query,
}

/// Two rows that are, or may be, near enough.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    /// A row of the indexed column.
    pub indexed: u32,
    /// A row of the column that was searched for.
    pub query: u32,
    /// Whether the pair is surely within the threshold. If not, the caller must evaluate the
    /// distance itself: the pair is so near the threshold that rounding could decide it, or one of
    /// its rows is [irregular](crate::Decoded::irregular).
    pub certain: bool,
    /// Bounds on the raw distance.
    lower: f32,
    upper: f32,
}

impl Pair {
    /// The pair's row on the side `role`.
    pub fn row(&self, role: Role) -> u32 {
        match role {
            Role::Indexed => self.indexed,
            Role::Query => self.query,
        }
    }
}
