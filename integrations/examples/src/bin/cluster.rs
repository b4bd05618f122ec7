//! Runs a SQL file on a cluster of worker processes.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Args, Parser};
use datafusion::arrow::util::pretty::print_batches;
use datafusion::common::Result;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::Warper;
use url::Url;
use warper_distributed::ClusterOptions;
use warper_examples::coordinator::{coordinator, network_bytes, register_parquet_files};
use warper_examples::script::{exit_code, prepare, statements};
use warper_examples::secret::Secret;
use warper_examples::workers::{WorkerProcess, serve};

/// Runs a SQL file on a cluster of worker processes.
#[derive(Parser)]
enum Command {
    /// Runs the file, and prints each result with its time and its bytes over the network.
    Run(Run),
    /// Serves as a worker, and prints its URL.
    Worker {
        /// Where to listen. Beyond loopback, WARPER_CLUSTER_SECRET must be set, here and for `run`.
        #[arg(long, default_value = "127.0.0.1:0")]
        bind: SocketAddr,
        /// The limit of the memory pool, in bytes.
        #[arg(long)]
        memory: Option<usize>,
        /// End when standard input does, as it does when the process that holds it ends.
        #[arg(long)]
        until_input_ends: bool,
    },
}

#[derive(Args)]
struct Run {
    /// A folder of Parquet files, each of which becomes a table.
    #[arg(long)]
    data: PathBuf,
    /// The SQL file.
    #[arg(short, long)]
    file: PathBuf,
    /// How many workers to start on loopback.
    #[arg(long, default_value = "3")]
    workers: NonZeroUsize,
    /// Use these workers, which are running already.
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        conflicts_with = "workers"
    )]
    connect: Vec<Url>,
    /// The limit of each worker's memory pool, in bytes.
    #[arg(long)]
    memory: Option<usize>,
    /// Leave Warper out.
    #[arg(long)]
    stock: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code(dispatch(Command::parse()).await)
}

async fn dispatch(command: Command) -> Result<()> {
    let secret = Secret::from_env()?;
    match command {
        Command::Run(options) => run(options, secret).await,
        Command::Worker {
            bind,
            memory,
            until_input_ends,
        } => {
            if until_input_ends {
                std::thread::spawn(|| {
                    std::io::stdin()
                        .lines()
                        .map_while(Result::ok)
                        .for_each(drop);
                    std::process::exit(0)
                });
            }
            serve(bind, memory, secret).await
        }
    }
}

async fn run(options: Run, secret: Option<Secret>) -> Result<()> {
    let statements = statements(&options.file)?;
    let mut cluster = ClusterOptions::default();
    cluster.worker_memory_bytes = options.memory.unwrap_or(0);
    let mut config = SessionConfig::new().with_option_extension(cluster);
    if let Some(secret) = secret {
        config = secret.sent_by(config)?;
    }
    let local = SessionContext::new_with_config(config);
    register_parquet_files(&local, &options.data).await?;

    let (mut urls, mut processes) = (options.connect, Vec::new());
    if urls.is_empty() {
        for _ in 0..options.workers.get() {
            processes.push(WorkerProcess::start(
                std::process::Command::new(std::env::current_exe()?),
                options.memory,
            )?);
        }
        urls.extend(processes.iter().map(|process| process.url.clone()));
    }
    let warper = (!options.stock).then(Warper::new);
    let ctx = coordinator(&local, urls, warper.as_ref())?;

    for statement in statements {
        let started = Instant::now();
        let plan = prepare(&ctx, statement)
            .await?
            .create_physical_plan()
            .await?;
        let rows = collect(plan.clone(), ctx.task_ctx()).await?;
        let elapsed = started.elapsed();
        print_batches(&rows)?;
        match network_bytes(&plan).await {
            Some(bytes) => eprintln!("{elapsed:.2?}, {bytes} bytes over the network"),
            None => eprintln!("{elapsed:.2?}"),
        }
    }
    Ok(())
}
