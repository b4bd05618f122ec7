use warper_core::{Estimate, Estimator, Query};

use super::RowKey;

/// A filter that cannot be evaluated on a sample, such as a `HAVING` or a call of one of the app's
/// functions.
///
/// The feedback model learns only row counts of queries. So the filter's selectivity is learned as
/// the row count of a query on an imaginary table, which stands for the filter without its
/// literals.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub query: Query,
    pub of: Whole,
}

/// The input of such a filter. Its row count is the denominator of the selectivity.
#[derive(Clone, Debug)]
pub(crate) enum Whole {
    /// The input is a node that is counted in the same run.
    Counted(RowKey),
    /// The input is the rows of a table that pass its other filters, whose count is estimated.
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
