use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ColumnRef, Opaque};

/// A measure of how far apart two points are. Smaller is always nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Metric {
    /// The root of the summed squared differences.
    Euclidean,
    /// The summed absolute differences.
    Manhattan,
    /// One minus the cosine similarity.
    Cosine,
    /// The inner product, negated.
    InnerProduct,
    /// The angle, over pi.
    Angular,
    /// The number of bits that differ.
    Hamming,
    /// One minus the share of two sets' union that is in both.
    Jaccard,
    /// The Levenshtein distance, in characters.
    Edit,
}

/// What a distance is measured from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Point {
    /// A vector.
    Dense(Arc<[f32]>),
    /// A binary code.
    Bits(Arc<[u8]>),
    /// A set, sorted and without repeats.
    Set(Arc<[i64]>),
    /// A string.
    Text(Arc<str>),
}

impl Point {
    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Dense(values) => size_of_val(&**values),
            Self::Bits(bytes) => bytes.len(),
            Self::Set(items) => size_of_val(&**items),
            Self::Text(text) => text.len(),
        }
    }
}

impl Hash for Point {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Dense(values) => values.iter().for_each(|v| v.to_bits().hash(state)),
            Self::Bits(bytes) => bytes.hash(state),
            Self::Set(items) => items.hash(state),
            Self::Text(text) => text.hash(state),
        }
    }
}

/// `metric(column, point) <= threshold`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DistanceFilter {
    /// A position in the table's schema.
    pub column: usize,
    /// The distance.
    pub metric: Metric,
    /// The centre of the search.
    pub point: Point,
    /// The largest distance that passes.
    pub threshold: f64,
    /// The engine's own expression, which settles rows at the threshold.
    pub exact: Option<Opaque<usize>>,
}

impl Hash for DistanceFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let threshold = self.threshold.to_bits();
        (self.column, self.metric, &self.point, threshold).hash(state);
    }
}

/// `metric(left, right) <= threshold`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DistanceJoin {
    /// One column.
    pub left: ColumnRef,
    /// The other column.
    pub right: ColumnRef,
    /// The distance.
    pub metric: Metric,
    /// The largest distance that passes.
    pub threshold: f64,
    /// The engine's own expression, which settles pairs at the threshold.
    pub exact: Option<Opaque<ColumnRef>>,
}

impl Hash for DistanceJoin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.left, self.right, self.metric, self.threshold.to_bits()).hash(state);
    }
}
