//! Queries as vectors of numbers, and the distance between two workloads.
//!
//! `domain` maps a column's values to the range from 0 to 1, `range` builds the features from
//! those, and `distance` compares workloads by their features.

mod distance;
mod domain;
mod range;

pub(crate) use distance::differs;
pub use distance::{Projection, workload_distance};
pub use domain::Domain;
pub use range::{FeatureColumn, RangeFeaturizer};

use crate::Query;

/// Turns a query into numbers between about 0 and 1, and back.
pub trait Featurizer: Send + Sync {
    /// How many numbers a query becomes. At least one.
    fn width(&self) -> usize;

    /// Writes `query`'s numbers into `out`, which holds [`Self::width`] zeros.
    fn encode(&self, query: &Query, out: &mut [f32]);

    /// The valid query nearest to any `features`, with whatever they omit taken from `like`.
    fn decode(&self, features: &[f32], like: &Query) -> Option<Query>;

    /// `query`'s numbers.
    fn features(&self, query: &Query) -> Vec<f32> {
        let mut out = vec![0.0; self.width()];
        self.encode(query, &mut out);
        out
    }
}
