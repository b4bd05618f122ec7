use arrow::error::ArrowError;

/// Why a table could not be counted or sketched.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The source of batches, or a filter that it supplied, failed.
    #[error(transparent)]
    Source(Box<dyn std::error::Error + Send + Sync>),
    /// The query is of a kind that these kernels do not handle.
    #[error("cannot scan for {0}")]
    Unsupported(String),
}

/// The result of a scan.
pub type Result<T, E = ScanError> = std::result::Result<T, E>;
