//! Runs, counts, estimates and benchmarks SQL with Warper.

mod args;
mod bench;
mod compare;
mod engine;
mod generate;
mod rows;
mod script;
mod sql;

use std::io::{ErrorKind, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

use crate::args::{Cli, Command};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .without_time();
    let level = if cli.verbose {
        LevelFilter::DEBUG
    } else {
        LevelFilter::WARN
    };
    log.with_target(false).with_max_level(level).init();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", message(&error));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let runtime = engine::runtime()?;
    match command {
        Command::Sql(args) => runtime.block_on(sql::run(args, std::io::stdin().is_terminal())),
        Command::Count(args) => runtime.block_on(rows::count(args)),
        Command::Estimate(args) => runtime.block_on(rows::estimate(args)),
        Command::Learn(args) => runtime.block_on(rows::learn(args)),
        Command::Bench(args) => bench::run(args, runtime),
        Command::Generate(args) => generate::run(&args),
    }
}

/// The error and its causes. DataFusion's errors repeat their causes, which are then left out.
fn message(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |message, cause| {
        match message.contains(&cause) {
            true => message,
            false => format!("{message}: {cause}"),
        }
    })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
