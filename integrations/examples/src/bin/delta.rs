//! Runs a SQL file on a folder of Delta tables.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use datafusion::common::Result;
use datafusion::prelude::SessionConfig;
use warper_examples::lake::Lake;
use warper_examples::script::{exit_code, prepare, statements};

/// Runs a SQL file on a folder of Delta tables. Each statement sees their latest versions.
#[derive(Parser)]
struct Options {
    /// A folder with a folder for each table.
    #[arg(long)]
    lake: PathBuf,
    /// The SQL file.
    #[arg(short, long)]
    file: PathBuf,
    /// Let Warper read the tables in the background. Without it, Warper learns from the queries.
    #[arg(long)]
    allow_scans: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code(run(Options::parse()).await)
}

async fn run(options: Options) -> Result<()> {
    let statements = statements(&options.file)?;
    let lake = Lake::open(&options.lake).await?;
    let warper = lake.warper(options.allow_scans).build();
    let ctx = lake.session(SessionConfig::new(), warper)?;
    for statement in statements {
        prepare(&ctx, statement).await?.show().await?;
    }
    Ok(())
}
