use arrow::error::ArrowError;
use parquet::errors::ParquetError;

use crate::scales;

/// Why TPC-H or TPC-DS could not be generated.
#[derive(Debug, thiserror::Error)]
pub enum TpchError {
    /// The scale factor is out of range.
    #[error("the TPC-H scale must be from {min} to {max}, not {0}", min = scales::TPCH.start(), max = scales::TPCH.end())]
    Scale(f64),
    /// The scale factor of TPC-DS is out of range.
    #[error("the TPC-DS scale must be from {min} to {max}, not {0}", min = scales::TPCDS.start(), max = scales::TPCDS.end())]
    TpcdsScale(f64),
    /// A file could not be written, or is not ours to replace.
    #[error(transparent)]
    Write(#[from] warper_output::OutputError),
    /// A batch could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A table could not be encoded.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

/// The result of generating TPC-H or TPC-DS.
pub type Result<T, E = TpchError> = std::result::Result<T, E>;
