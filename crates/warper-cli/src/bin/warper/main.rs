//! Runs, counts, estimates and benchmarks SQL with Warper.
//!
//! Start with `args`, which defines the commands, and `engine`, which opens the sessions and
//! tables.
//!
//! | Command | Files |
//! | --- | --- |
//! | `sql` | `sql`, `shell`, `executor`, `print` |
//! | `count`, `estimate`, `learn` | `rows` |
//! | `bench` | `bench`, `timer` and `baseline`; `compare`, `ties` and `floats` check the results |
//! | `generate` | `generate` |

mod args;
mod baseline;
mod bench;
mod compare;
mod engine;
mod executor;
mod floats;
mod generate;
mod interrupt;
mod print;
mod progress;
mod rows;
mod shell;
mod sql;
mod ties;
mod timer;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

use crate::args::{Cli, Command};

// The allocator of `datafusion-cli`. The system's allocator maps fresh memory for each large batch.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    let runtime = warper_test::runtime()?;
    match command {
        Command::Sql(args) => runtime.block_on(sql::run(args)),
        Command::Count(args) => runtime.block_on(rows::count(args)),
        Command::Estimate(args) => runtime.block_on(rows::estimate(args)),
        Command::Learn(args) => runtime.block_on(rows::learn(args)),
        Command::Bench(args) => match args.baseline_file() {
            Some(file) => runtime.block_on(baseline::run(args, &file)),
            None => bench::run(args, runtime),
        },
        Command::Generate(args) => generate::run(&args),
    }
}

/// The error and its causes. DataFusion's errors repeat their causes, which are then left out.
fn message(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    let message = causes.fold(error.to_string(), |message, cause| {
        if message.contains(&cause) {
            message
        } else {
            format!("{message}: {cause}")
        }
    });
    warper_sql::without_response_body(&message).into()
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_gives_a_servers_status_and_not_its_words() {
        for status in ["non-2xx status code: 403 Forbidden", "error response"] {
            let shown = format!("cannot read t: Server returned {status}");
            let error = anyhow::anyhow!("{shown}: <Error>\n<Key>AKIA</Key></Error>");
            assert_eq!(super::message(&error), shown);
        }
    }
}
