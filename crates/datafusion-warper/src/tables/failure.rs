use std::error::Error;
use std::io;

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use warper_scan::ScanError;

/// Why a table could not be read. It replaces the original error, because a reader's message can
/// quote a row, and a server's message can quote an access key.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ReadFailure {
    #[error("a row does not fit the table's columns")]
    BadRow,
    #[error("a Parquet file is damaged or has changed")]
    BadFile,
    #[error("a file was not found")]
    NotFound,
    #[error("access was denied")]
    Denied,
    #[error("its store failed")]
    Store,
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it is unbounded")]
    Unbounded,
    #[error("there was not enough memory")]
    Memory,
    #[error("the hour's budget of bytes is spent")]
    BudgetSpent,
    #[error("the read was stopped")]
    Stopped,
    #[error("its scan failed; `SELECT *` on it may show why")]
    Other,
}

impl ReadFailure {
    /// The kind of the innermost cause that has one.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        causes.filter_map(kind).last().unwrap_or(Self::Other)
    }
}

fn kind(error: &(dyn Error + 'static)) -> Option<ReadFailure> {
    use ReadFailure::*;
    use object_store::Error as StoreError;
    if let Some(failure) = error.downcast_ref::<ReadFailure>() {
        Some(*failure)
    } else if let Some(ScanError::Source(cause)) = error.downcast_ref() {
        cause.downcast_ref().copied()
    } else if let Some(DataFusionError::ResourcesExhausted(_)) = error.downcast_ref() {
        Some(Memory)
    } else if let Some(error) = error.downcast_ref::<ArrowError>() {
        use ArrowError::{CastError, CsvError, JsonError, ParseError};
        match error {
            CastError(_) | CsvError(_) | JsonError(_) | ParseError(_) => Some(BadRow),
            ArrowError::ParquetError(_) => Some(BadFile),
            _ => None,
        }
    } else if error.is::<ParquetError>() {
        Some(BadFile)
    } else if let Some(error) = error.downcast_ref::<StoreError>() {
        Some(match error {
            StoreError::NotFound { .. } => NotFound,
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => Denied,
            _ => Store,
        })
    } else {
        match error.downcast_ref::<io::Error>()?.kind() {
            io::ErrorKind::NotFound => Some(NotFound),
            io::ErrorKind::PermissionDenied => Some(Denied),
            _ => None,
        }
    }
}

impl From<ReadFailure> for ScanError {
    fn from(failure: ReadFailure) -> Self {
        Self::Source(Box::new(failure))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kind_of_a_failure_is_kept() {
        let denied = object_store::Error::PermissionDenied {
            path: "t".into(),
            source: "<Key>AKIA</Key>".into(),
        };
        let in_footer = ParquetError::External(Box::new(denied));
        let bad_row = ArrowError::ParseError("Row data: '[1,secret]'".into());
        for (error, failure) in [
            (DataFusionError::from(in_footer), ReadFailure::Denied),
            (bad_row.into(), ReadFailure::BadRow),
            (DataFusionError::External("row".into()), ReadFailure::Other),
        ] {
            assert_eq!(ReadFailure::of(&error.context("scanning")), failure);
            assert_eq!(ReadFailure::of(&ScanError::from(failure)), failure);
        }
    }
}
