//! The statements of a SQL file.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};

/// Parses the whole file, so that a syntax error shows before anything runs.
pub fn statements(file: &Path) -> Result<VecDeque<Statement>> {
    let text = std::fs::read_to_string(file);
    DFParser::parse_sql(
        &text.map_err(|e| exec_datafusion_err!("cannot read {}: {e}", file.display()))?,
    )
}

/// As `SessionContext::sql`, for a parsed statement.
pub async fn prepare(ctx: &SessionContext, statement: Statement) -> Result<DataFrame> {
    let plan = ctx.state().statement_to_plan(statement).await?;
    ctx.execute_logical_plan(plan).await
}

/// The entries of a folder, each with its name less any extension.
pub fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let unreadable = |e| exec_datafusion_err!("cannot read the folder {}: {e}", folder.display());
    let mut entries = Vec::new();
    for entry in folder
        .canonicalize()
        .and_then(std::fs::read_dir)
        .map_err(unreadable)?
    {
        let path = entry.map_err(unreadable)?.path();
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        entries.push((name, path));
    }
    Ok(entries)
}

/// Prints an error as its message.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
