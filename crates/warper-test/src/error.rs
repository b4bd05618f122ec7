use std::io;
use std::path::PathBuf;

use warper_sql::statement::ScriptError;

pub(crate) type Result<T, E = TestError> = std::result::Result<T, E>;

/// Why a suite reached no verdicts. A query that fails or has regressed is not among these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TestError {
    /// The baseline has not been saved.
    #[error(
        "there is no baseline at {0}; write it with `warper bench --save-baseline`, or in a test with WARPER_SAVE_BASELINE=1"
    )]
    NoBaseline(PathBuf),
    /// The file is a baseline, but it is damaged.
    #[error("the baseline {0} is damaged: {1}; restore it, or save it again")]
    Damaged(PathBuf, String),
    /// The file is something else, and is left as it is.
    #[error("{0} is not a baseline, since it has no `warper_baseline:` line")]
    NotBaseline(PathBuf),
    /// Another release wrote the baseline.
    #[error(
        "the baseline {0} is in format {1}, which this release does not read; upgrade, or save it again"
    )]
    Format(PathBuf, u32),
    /// The baseline is of other queries, so a check would guard nothing.
    #[error("the baseline {0} has none of these queries; check its name, or save it again")]
    OtherQueries(PathBuf),
    /// The system failed to read the baseline.
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    /// The system failed to write the baseline.
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    /// A SQL file was not read.
    #[error(transparent)]
    Script(#[from] ScriptError),
    /// A name, a limit or a statement is not valid.
    #[error("{0}")]
    Invalid(String),
    /// A set-up statement failed, or a table could not be sketched.
    #[error("{0}: {1}")]
    SetUp(String, String),
    /// No thread could be started.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// An error's text for a report: without any response body, and cut to a limited length.
pub(crate) fn shown(error: &dyn std::fmt::Display) -> String {
    const MAX_CHARS: usize = 1000;
    let text = error.to_string();
    let text = warper_sql::without_response_body(&text).trim_end();
    text.chars().take(MAX_CHARS).collect()
}
