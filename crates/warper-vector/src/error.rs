use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use warper_core::{LearnError, Metric};
use warper_scan::ScanError;

/// Why a distance could not be computed, counted or learned.
#[derive(Debug, thiserror::Error)]
pub enum VectorError {
    /// The distance is not defined on the column's type.
    #[error("{0:?} distance takes {expected}, not {1}", expected = expected(*.0))]
    Type(Metric, DataType),
    /// Two vectors or codes differ in length.
    #[error("{0:?} distance needs equal lengths, but got {1} and {2}")]
    Length(Metric, usize, usize),
    /// The column has nothing to measure from.
    #[error("the column has no value that {0:?} distance is defined on")]
    Empty(Metric),
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The table could not be read.
    #[error(transparent)]
    Scan(#[from] ScanError),
    /// A model could not be trained.
    #[error(transparent)]
    Learn(#[from] LearnError),
}

/// The types that a distance takes, in words.
fn expected(metric: Metric) -> &'static str {
    match metric {
        Metric::Edit => "strings",
        Metric::Hamming => "binary values, lists of bytes or 64-bit integers",
        Metric::Jaccard => "lists of integers or strings",
        _ => "lists of numbers",
    }
}

/// The result of work on vectors.
pub type Result<T, E = VectorError> = std::result::Result<T, E>;
