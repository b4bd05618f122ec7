use warper_core::Point;
use warper_vector::VectorModel;

/// Estimates searches and joins in one column, so that estimators can be compared.
pub trait SearchEstimator {
    /// The rows within `threshold` of `point`, or `None` if the point does not fit the column.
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

impl SearchEstimator for VectorModel {
    fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        VectorModel::search(self, point, threshold)
    }

    fn bytes(&self) -> usize {
        VectorModel::bytes(self)
    }
}
