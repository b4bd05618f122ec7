use warper_core::{Estimate, Estimator, Query};

use super::RowKey;

/// A filter that no sketch can try, such as `HAVING` or one of the app's functions.
///
/// The feedback model learns the share of rows that it passes as the count of a query on an
/// imaginary table, which stands for the filter's shape.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub query: Query,
    pub of: Whole,
}

/// The rows that such a filter meets.
#[derive(Clone, Debug)]
pub(crate) enum Whole {
    /// Those of a node that is counted in the same run.
    Counted(RowKey),
    /// Those of a table that pass its other filters.
    Estimated(Query),
}

impl Share {
    /// The imaginary table's size.
    pub const ROWS: f64 = 1e6;

    pub fn estimate(&self, model: &dyn Estimator) -> Option<Estimate> {
        let count = model.estimate(&self.query)?.checked()?;
        let [rows, low, high] =
            [count.rows, count.low, count.high].map(|n| (n / Self::ROWS).min(1.0));
        Some(Estimate {
            rows,
            low,
            high,
            ..count
        })
    }
}
