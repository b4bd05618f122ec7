//! The spilling join on scale-1 TPC-H in Parquet, against stock DataFusion, with and without room.
//!
//! `TPCH_DIR` may name a folder that `warper generate tpch` wrote, to save generating one.

#[path = "../support/forced.rs"]
mod forced;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use datafusion::prelude::SessionConfig;
use forced::Replace;
use warper_sim::files::{self, Storage};
use warper_tpch::Tpch;

const MIB: usize = 1 << 20;

fn join(tables: &str) -> String {
    format!(
        "SELECT count(*), sum(l_extendedprice), max(o_totalprice), \
         max(length(l_comment) + length(o_comment)) FROM {tables} ON l_orderkey = o_orderkey"
    )
}

async fn compare(
    name: &str,
    data: &Path,
    queries: &[String],
    pool: usize,
    reorder: bool,
) -> Result<()> {
    for (arm, replace) in [
        ("stock", Replace::Nothing),
        ("spilling", Replace::HashJoins(pool / 2)),
    ] {
        let config = SessionConfig::new().set_bool("datafusion.optimizer.join_reordering", reorder);
        let context = forced::session(config, pool, replace)?;
        for (table, path) in files::tables_in(data)? {
            files::register(&context, &table, &path.to_string_lossy(), Storage::Disk).await?;
        }
        let (mut seconds, mut failed) = (0.0, Vec::new());
        for (number, sql) in (1..).zip(queries) {
            let start = Instant::now();
            match warper_sql::sql(&context, sql).await?.collect().await {
                Ok(_) => seconds += start.elapsed().as_secs_f64(),
                Err(_) => failed.push(number),
            }
        }
        println!(
            "{name:15} {:5} MiB  {arm:9} {seconds:6.2} s  failed: {failed:?}",
            pool / MIB
        );
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (tpch, scratch) = (Tpch::new(1.0)?, tempfile::tempdir()?);
    let given = std::env::var_os("TPCH_DIR");
    let data = given.as_ref().map_or(scratch.path(), Path::new);
    if given.is_none() {
        tpch.write(data)?;
    }
    for pool in [8192 * MIB, 64 * MIB] {
        compare(
            "build orders",
            data,
            &[join("orders JOIN lineitem")],
            pool,
            false,
        )
        .await?;
        compare(
            "build lineitem",
            data,
            &[join("lineitem JOIN orders")],
            pool,
            false,
        )
        .await?;
    }
    for pool in [8192 * MIB, 128 * MIB] {
        compare("22 queries", data, &tpch.queries(), pool, true).await?;
    }
    Ok(())
}
