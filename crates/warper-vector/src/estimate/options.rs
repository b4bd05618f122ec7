use serde::{Deserialize, Serialize};

/// How much of a column a [`VectorSketch`](crate::VectorSketch) keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct VectorSketchOptions {
    /// The most bytes.
    pub max_bytes: usize,
    /// The largest share of the rows.
    pub max_share: f64,
}

impl Default for VectorSketchOptions {
    fn default() -> Self {
        Self {
            max_bytes: 64 << 20,
            max_share: 1.0,
        }
    }
}
