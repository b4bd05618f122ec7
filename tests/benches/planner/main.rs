//! Measurements of the planner: `cargo bench --profile dev --bench planner -- NAME [ARGUMENTS]`.

mod accuracy;
mod cache;
mod costs;
mod load;
mod lookups;
mod overhead;
mod scaling;
mod surprises;
#[path = "../../support/workload.rs"]
mod workload;

use std::time::Duration;

use anyhow::{Result, bail};

const USAGE: &str = "expected one of:
  costs                          the constants of the cost model
  overhead                       planning time, for short and for very large queries
  lookups TPCH                   point lookups and small groupings, beside stock
  misled DATA FILE               the queries of FILE with random estimates, beside stock
  skew                           the first query after one key has taken a third of two tables
  random DATA FILE               q-error on random joins over the keys and filters of FILE
  folds DATA SUBPLANS QUERIES    what learning adds to the sketch, in 5-fold validation
  scaling                        each kind of work, on some data and on ten times as much
  load [QUERIES [PAUSE_MS]]      latency, memory and background CPU under 16 clients
  cache DATA MIB FILE...         runs of each FILE in turn, with a cache of columns and without
  resident DATA MIB CLIENTS FILE the most memory that those queries take, with such a cache";

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args()
        .skip(1)
        .filter(|a| a != "--bench")
        .collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["costs"] => costs::run().await,
        ["overhead"] => overhead::run().await,
        ["random", data, file] => accuracy::random(data, file).await,
        ["folds", data, subplans, queries] => accuracy::folds(data, subplans, queries).await,
        ["lookups", tpch] => lookups::run(tpch).await,
        ["misled", data, file] => surprises::random_estimates(data, file).await,
        ["skew"] => surprises::sudden_skew().await,
        ["scaling"] => scaling::run().await,
        ["load"] => load::run(100_000, Duration::ZERO).await,
        ["load", queries] => load::run(queries.parse()?, Duration::ZERO).await,
        ["load", queries, pause] => {
            load::run(queries.parse()?, Duration::from_millis(pause.parse()?)).await
        }
        ["cache", data, size, ref files @ ..] => cache::runs(data, size.parse()?, files).await,
        ["resident", data, size, clients, file] => {
            cache::resident(data, size.parse()?, clients.parse()?, file).await
        }
        [] => {
            eprintln!("{USAGE}");
            Ok(())
        }
        _ => bail!(USAGE),
    }
}

/// The value below which the fraction `share` of `values` lies.
fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((share * values.len() as f64) as usize).min(values.len() - 1)]
}
