use std::io;
use std::path::{Path, PathBuf};

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

use crate::Tpch;

/// Why TPC-H could not be generated.
#[derive(Debug, thiserror::Error)]
pub enum TpchError {
    /// The scale factor is out of range.
    #[error("the TPC-H scale must be from {min} to {max}, not {0}", min = Tpch::MIN_SCALE, max = Tpch::MAX_SCALE)]
    Scale(f64),
    /// A file or folder could not be written.
    #[error("cannot write {path}: {cause}")]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A batch could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A table could not be encoded.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

impl TpchError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        |cause| Self::Write { path, cause }
    }
}

/// The result of generating TPC-H.
pub type Result<T, E = TpchError> = std::result::Result<T, E>;
