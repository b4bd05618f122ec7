use std::path::PathBuf;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// Why a simulation could not run.
#[derive(Debug, thiserror::Error)]
pub enum SimError {
    /// The scenario, or an override of it, is wrong.
    #[error("{place}: {message}")]
    Scenario {
        /// The file, line and key, or the override.
        place: String,
        /// What is wrong, and the valid choices.
        message: String,
    },
    /// The data or the queries do not suit the scenario.
    #[error("{0}")]
    Data(String),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A model could not be trained.
    #[error(transparent)]
    Learn(#[from] warper_core::LearnError),
    /// A table could not be counted or sketched.
    #[error(transparent)]
    Scan(#[from] warper_scan::ScanError),
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A query could not be planned.
    #[error(transparent)]
    Engine(#[from] DataFusionError),
    /// A reader, generator or writer failed.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl SimError {
    pub(crate) fn other(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Other(Box::new(cause))
    }

    pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        let path = path.into();
        |cause| Self::Io { path, cause }
    }
}

/// The result of a simulation, or of a part of one.
pub type Result<T, E = SimError> = std::result::Result<T, E>;
