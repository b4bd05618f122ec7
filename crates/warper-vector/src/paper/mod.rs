//! The estimators of "Learned Cardinality Estimation for Similarity Queries", and its baselines.
//!
//! | File | Job |
//! | --- | --- |
//! | `baselines` | Samples, the kernel estimator and the exact count |
//! | `inputs` | A query as the networks see it |
//! | `tower` | One network: three embeddings and a head |
//! | `model` | The nine designs, and how they estimate |
//! | `train` | Labels for each segment, the two losses, and tuning |

mod baselines;
mod inputs;
mod model;
mod tower;
mod train;

use warper_core::Point;

pub use baselines::{KernelEstimator, Sample};
pub use model::{Design, PaperModel};

/// Estimates searches and joins in one column, so that estimators can be compared.
pub trait SearchEstimator {
    /// The rows within `threshold` of `point`, or `None` if that does not fit the column.
    fn search(&self, point: &Point, threshold: f64) -> Option<f64>;

    /// The pairs of one of `points` and a row that are within `threshold`.
    fn join(&self, points: &[Point], threshold: f64) -> Option<f64> {
        points
            .iter()
            .map(|point| self.search(point, threshold))
            .sum()
    }

    /// The memory that the estimator holds.
    fn bytes(&self) -> usize;
}
