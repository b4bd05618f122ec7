//! The command `warper sql`, which runs a script or opens the shell.

use anyhow::Result;
use warper_sql::statement::Script;

use crate::args::Sql;
use crate::executor::Executor;
use crate::{engine, shell};

pub async fn run(args: Sql) -> Result<()> {
    let syntax = engine::syntax(&args.session)?;
    let script = match (&args.command, &args.file) {
        (Some(sql), _) => Some(Script::parse(sql, syntax, 0)?),
        (_, Some(file)) => Some(Script::read(file, syntax)?),
        _ => None,
    };
    let mut executor = Executor::open(&args).await?;
    let outcome = match script {
        Some(script) => executor.run(&script).await,
        None => shell::run(&mut executor).await,
    };
    if args.session.state.is_some() {
        // The queries have already succeeded, so a failure to save the state is only a warning.
        let warper = &executor.engine.warper;
        warper.settle().await.ok();
        (warper.save().await).unwrap_or_else(|error| eprintln!("warning: {error}"));
    }
    outcome
}
