use std::io;
use std::path::{Path, PathBuf};

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

use crate::scales;

/// Why IMDb could not be generated or loaded.
#[derive(Debug, thiserror::Error)]
pub enum ImdbError {
    /// The scale is out of range.
    #[error("the IMDb scale must be from {min} to {max}, not {0}", min = scales::IMDB.start(), max = scales::IMDB.end())]
    Scale(f64),
    /// A file or folder could not be read.
    #[error("{path}: {cause}")]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file could not be written, or is not ours to replace.
    #[error(transparent)]
    Write(#[from] warper_output::OutputError),
    /// The dump lacks some tables.
    #[error("{path} is not the whole IMDb dump: it has no {}", files.join(", "))]
    Missing {
        /// The dump.
        path: PathBuf,
        /// The files that it lacks.
        files: Vec<String>,
    },
    /// A row of the dump does not fit its table.
    #[error("{table}.csv, line {line}: {cause}")]
    Row {
        /// The table.
        table: &'static str,
        /// Where the row starts.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// A batch could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A table could not be encoded.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

impl ImdbError {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File {
            path: path.to_owned(),
            cause,
        }
    }
}

/// The result of generating or loading IMDb.
pub type Result<T, E = ImdbError> = std::result::Result<T, E>;
