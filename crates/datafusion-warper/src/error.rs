use datafusion::common::DataFusionError;

use crate::state::StateError;

/// Why work that the app asked for failed. Background work logs its errors instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WarperError {
    /// A plan could not be analysed.
    #[error(transparent)]
    DataFusion(#[from] DataFusionError),
    /// A table could not be read.
    #[error("cannot read table {table}: {cause}")]
    Table {
        /// The table's name.
        table: String,
        /// The kind of failure. It never quotes a row.
        cause: String,
    },
    /// State could not be loaded or saved.
    #[error(transparent)]
    State(#[from] StateError),
    /// The background thread could not start, or the work panicked.
    #[error("Warper's background thread failed")]
    Background,
}

pub(crate) type Result<T, E = WarperError> = std::result::Result<T, E>;
