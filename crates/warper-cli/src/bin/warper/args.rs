use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use warper_test::Limits;

/// Runs, counts, estimates and benchmarks SQL on DataFusion with Warper.
#[derive(Parser)]
#[command(name = "warper", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Also log what Warper passes over in silence
    #[arg(long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run SQL, or open a shell
    Sql(Sql),
    /// Print each query's exact rows, without running its joins where possible
    Count(Workload),
    /// Print each query's estimated rows, without running it
    Estimate(Workload),
    /// Time each query on stock DataFusion and with Warper, or check it against a baseline
    Bench(Bench),
    /// Learn from queries without running them, and save the state
    #[command(mut_arg("state", |state| state.required(true)))]
    Learn(Workload),
    /// Write generated Parquet tables, and for tpch and imdb their queries
    Generate(Generate),
}

#[derive(Args)]
pub struct Session {
    /// A folder in which each Parquet or CSV file, or folder of them, is a table
    #[arg(long, value_name = "DIR")]
    pub data: Vec<PathBuf>,
    /// One table, from a file, a folder or an s3:// URL
    #[arg(long, value_name = "NAME=PATH_OR_URL", value_parser = pair)]
    pub table: Vec<(String, String)>,
    /// A folder or s3:// URL in which learned state is kept
    #[arg(long, value_name = "PATH_OR_URL")]
    pub state: Option<String>,
    /// The size of the memory pool, such as 64M or 2G
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub memory_limit: Option<usize>,
    /// Keep up to this much of the Parquet columns that queries use again, such as 2G
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub cache: Option<usize>,
    /// Partitions that a query runs in [default: the number of cores, or with a baseline its own]
    #[arg(long, value_name = "N")]
    pub partitions: Option<NonZeroU16>,
    /// Load the tables into memory first
    #[arg(long)]
    pub in_memory: bool,
    /// Check every row of a CSV table of over 32 MiB at the start, and not only when a statement needs it
    #[arg(long)]
    pub check_csv: bool,
    /// Let Warper read no table, so that it learns only from the queries that run
    #[arg(long, conflicts_with = "sample_rows")]
    pub no_scans: bool,
    /// Seeds samples and learning
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The most rows sampled from a table [default: 16384]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub sample_rows: Option<u32>,
    /// A session setting, such as warper.join_order=false
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
}

#[derive(Args)]
pub struct Sql {
    #[command(flatten)]
    pub session: Session,
    /// Statements to run
    #[arg(
        short,
        long,
        value_name = "SQL",
        conflicts_with = "file",
        allow_hyphen_values = true
    )]
    pub command: Option<String>,
    /// A file of statements, or a folder of .sql files
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    /// The most rows to show in a table, or inf [default: 40 on a terminal, and else inf]
    #[arg(long, value_name = "N", value_parser = row_count)]
    pub maxrows: Option<usize>,
    /// Print no timings
    #[arg(short, long)]
    pub quiet: bool,
    /// Use DataFusion's own plans
    #[arg(long)]
    pub stock: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    #[value(alias = "nd-json")]
    Ndjson,
}

#[derive(Args)]
pub struct Workload {
    #[command(flatten)]
    pub session: Session,
    /// A file of queries, or a folder of .sql files
    #[arg(short, long)]
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub workload: Workload,
    /// Stop a query after this long
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = seconds)]
    pub timeout: Duration,
    /// Fail if the total time is over RATIO times stock's. A RATIO of 1 or more also holds for
    /// each query, with 3 ms to spare
    #[arg(long, value_name = "RATIO", value_parser = positive)]
    pub max_slowdown: Option<f64>,
    /// Learn from the queries that are timed
    #[arg(long)]
    pub learn: bool,
    /// The most runs of a query on each side. A side also stops once it has taken 2 s
    #[arg(long, value_name = "N", default_value = "7")]
    pub runs: NonZeroU16,
    /// Write each query's plan, work and time to a file that you commit
    #[arg(long, value_name = "FILE", group = "gate", conflicts_with_all = ["max_slowdown", "learn"])]
    pub save_baseline: Option<PathBuf>,
    /// Fail if a query does more work, or is surely slower, than in that file
    #[arg(long, value_name = "FILE", group = "gate", conflicts_with_all = ["max_slowdown", "learn"])]
    pub baseline: Option<PathBuf>,
    /// Ratios to the baseline, such as rows=1.1,time=off. A `-- limits:` comment sets a query's own
    #[arg(long, value_name = "KEY=RATIO,...", requires = "gate")]
    pub limits: Option<Limits>,
    /// Write the baseline's verdicts as JUnit XML
    #[arg(long, value_name = "FILE", requires = "gate")]
    pub junit: Option<PathBuf>,
    /// Write the baseline's verdicts as Markdown, for a pull request
    #[arg(long, value_name = "FILE", requires = "gate")]
    pub summary: Option<PathBuf>,
}

impl Bench {
    /// The baseline that is to be saved or checked.
    pub fn baseline_file(&self) -> Option<PathBuf> {
        self.save_baseline.clone().or(self.baseline.clone())
    }
}

#[derive(Args)]
pub struct Generate {
    /// The data set
    #[arg(value_enum)]
    pub dataset: Dataset,
    /// The scale factor; for imdb, 1 is the size of the real data [default: 1 for tpch and tpcds, 0.1 for imdb]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub scale: Option<f64>,
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Seeds the imdb generator
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// For imdb: convert the real imdb.tgz, or its folder of CSV files, and generate nothing
    #[arg(long, value_name = "PATH", conflicts_with = "scale")]
    pub from_dump: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Dataset {
    Tpch,
    Tpcds,
    Imdb,
}

fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text
        .split_once('=')
        .filter(|(name, value)| !name.is_empty() && !value.is_empty());
    let (name, value) = pair.ok_or("expected a name, =, and a value")?;
    Ok((name.trim().into(), value.into()))
}

fn positive(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|n: &f64| n.is_finite() && *n > 0.0);
    number.ok_or_else(|| "expected a number above 0".into())
}

pub fn row_count(text: &str) -> Result<usize, String> {
    if text.eq_ignore_ascii_case("inf") {
        Ok(usize::MAX)
    } else {
        (text.parse()).map_err(|_| "expected a number of rows, or inf".into())
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    Duration::try_from_secs_f64(positive(text)?).map_err(|error| error.to_string())
}

fn bytes(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit
        .to_ascii_lowercase()
        .trim_end_matches('b')
        .trim_end_matches('i')
    {
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return Err("expected a size such as 64M or 2G".into()),
    };
    Ok((positive(number)? * (1u64 << shift) as f64) as usize)
}

#[cfg(test)]
mod tests {
    use super::bytes;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in [
            "64M", "64m", "64 MB", "64MiB", "65536k", "0.0625G", "67108864",
        ] {
            assert_eq!(bytes(text), Ok(64 << 20), "{text}");
        }
        for text in ["", "M", "-1M", "0", "64 bananas"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }
}
