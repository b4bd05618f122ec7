//! Distances on Arrow columns: exact searches and joins, and estimates of their sizes.
//!
//! A *point* is a vector, a binary code, a set or a string. A *query* is a point that distances are
//! measured from. A *raw* distance is in the kernels' own units, such as the square of a Euclidean
//! distance. A *segment* is one k-means cluster. The modules build on each other in this order:
//!
//! | Module | Job |
//! | --- | --- |
//! | `distance`, `edit`, `sums`, `points`, `decode`, `pairwise` | What each distance is, and the columns that it applies to |
//! | `kernel` | Measures from queries to many points, with SIMD chosen at run time |
//! | `segments` | Groups points by k-means |
//! | `join`, `annotator` | Finds pairs, and counts them |
//! | `estimate` | The default estimator, alone and within larger queries |

#[cfg(feature = "df55")]
extern crate df55_arrow as arrow;

mod annotator;
mod decode;
mod distance;
mod edit;
mod error;
mod estimate;
mod join;
mod kernel;
mod pairwise;
mod points;
mod segments;
mod sums;
#[cfg(test)]
mod tests;

pub use annotator::VectorAnnotator;
pub use decode::{Decoded, point_at, supports};
pub use error::{Result, VectorError};
pub use estimate::{
    NearbySearches, SavedModel, VectorColumn, VectorModel, VectorModels, VectorSketch,
    VectorSketchOptions,
};
pub use join::{
    DistanceLimits, Index, Keys, NearestRows, Nulls, Pair, PairSearch, Role, Strategy, Within,
    within,
};
pub use pairwise::distances;
pub use points::Points;

/// The parts from which another crate can build an estimator of its own, as `warper-paper` does.
pub mod kernels {
    pub use crate::distance::{from_raw, to_raw};
    pub use crate::kernel::{Block, Hit, Probe};
    pub use crate::segments::{Segments, spaced};
}
