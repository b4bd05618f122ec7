//! Replays a drift, and reports what each way of adapting to it was worth.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use warper_sim::{Experiment, Progress, Report, SHIPPED, SimError, Simulator};

// The allocator of `datafusion-cli`. The system's allocator maps fresh memory for each large batch.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Replays data and workload drifts, and measures accuracy and real latency under each.
#[derive(Parser)]
#[command(name = "simulate", version, after_help = shipped())]
struct Arguments {
    /// A YAML file, or the name of a shipped scenario
    scenario: String,
    /// Where report.html, report.json and steps.csv go [default: out/SCENARIO]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The first seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Overrides a key of the scenario, as in data.scale=0.1
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Exits with 1 unless the scenario's `expect:` block is met, or is left unsure
    #[arg(long)]
    check: bool,
}

fn shipped() -> String {
    let names: Vec<_> = SHIPPED.iter().map(|(name, _)| *name).collect();
    format!("Shipped scenarios: {}", names.join(", "))
}

/// A bar on a terminal, and a line for each stage in a log.
struct Bar(ProgressBar);

impl Progress for Bar {
    fn begin(&self, stage: &str, total: usize) {
        if !std::io::stderr().is_terminal() {
            eprintln!("{:4} s  {stage}", self.0.elapsed().as_secs());
        }
        self.0.set_message(stage.to_owned());
        self.0.set_length(total as u64);
        self.0.set_position(0);
    }

    fn advance(&self) {
        self.0.inc(1);
    }

    fn warn(&self, message: &str) {
        self.0.suspend(|| eprintln!("warning: {message}"));
    }
}

fn main() -> ExitCode {
    match simulate(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            let is_usage = matches!(error.downcast_ref(), Some(SimError::Scenario { .. }));
            ExitCode::from(if is_usage { 2 } else { 1 })
        }
    }
}

/// Runs the simulation. Returns false if `--check` was given and a check failed.
fn simulate(mut arguments: Arguments) -> anyhow::Result<bool> {
    arguments
        .set
        .extend(arguments.seed.map(|seed| format!("seed={seed}")));
    let experiment = Experiment::load(&arguments.scenario, &arguments.set)?;
    if arguments.check && !experiment.has_expectations() {
        let message = "--check needs an `expect:` block".into();
        let place = arguments.scenario;
        return Err(SimError::Scenario { place, message }.into());
    }
    let out = arguments
        .out
        .unwrap_or_else(|| Path::new("out").join(experiment.name()));
    std::fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    Report::check_folder(&out)?;

    let bar = ProgressBar::new(1).with_style(ProgressStyle::with_template(
        "{elapsed_precise} {bar:30} {wide_msg}",
    )?);
    bar.enable_steady_tick(Duration::from_secs(1));
    let report = Simulator::default()
        .with_progress(Arc::new(Bar(bar.clone())))
        .run(&experiment);
    bar.finish_and_clear();
    let report = report?;

    report.write(&out)?;
    write!(std::io::stdout(), "{report}")?;
    eprintln!(
        "Wrote {}, report.json and steps.csv",
        out.join("report.html").display()
    );
    Ok(!arguments.check || report.passed())
}
