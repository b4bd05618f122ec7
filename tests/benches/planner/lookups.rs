//! Point lookups and small groupings with ever-new literals, on generated TPC-H at scale 0.01.

use std::time::Instant;

use anyhow::Result;
use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;
use warper_files::Storage;

use crate::quantile;
use crate::workload::{run as query, stock_in, with_warper};

const RUNS: usize = 600;
const QUERIES: [(&str, &str); 4] = [
    (
        "lookup in 2 tables",
        "SELECT c_name, o_totalprice FROM orders JOIN customer ON o_custkey = c_custkey WHERE o_orderkey = $1",
    ),
    (
        "lookup in 3 tables",
        "SELECT c_name, n_name, r_name FROM customer JOIN nation ON c_nationkey = n_nationkey \
         JOIN region ON n_regionkey = r_regionkey WHERE c_custkey = $1",
    ),
    (
        "grouping of 3 tables",
        "SELECT n_name, count(*) FROM partsupp JOIN supplier ON ps_suppkey = s_suppkey \
         JOIN nation ON s_nationkey = n_nationkey WHERE ps_partkey = $1 GROUP BY n_name",
    ),
    (
        "grouping of 4 tables",
        "SELECT p_brand, sum(l_quantity) FROM customer JOIN orders ON o_custkey = c_custkey \
         JOIN lineitem ON l_orderkey = o_orderkey JOIN part ON l_partkey = p_partkey \
         WHERE c_custkey = $1 GROUP BY p_brand",
    ),
];

/// `folder` has the TPC-H tables.
pub async fn run(folder: &str) -> Result<()> {
    println!("query,storage,form,stock_us,warper_us,ratio");
    for (storage, place) in [(Storage::Memory, "memory"), (Storage::Disk, "Parquet")] {
        let stock = stock_in(folder, storage).await;
        let sessions = [with_warper(&stock, &Warper::new()), stock];
        for (name, sql) in QUERIES {
            let written = |key: usize| sql.replace("$1", &key.to_string());
            let prepared = |key| format!("EXECUTE q({key})");
            for ctx in &sessions {
                query(ctx, &format!("PREPARE q(BIGINT) AS {sql}")).await;
            }
            let both = [
                ("SQL", medians(&sessions, written).await),
                ("prepared", medians(&sessions, prepared).await),
            ];
            for (form, [ours, stock]) in both {
                println!(
                    "{name},{place},{form},{stock:.0},{ours:.0},{:.2}",
                    ours / stock
                );
            }
            for ctx in &sessions {
                query(ctx, "DEALLOCATE q").await;
            }
        }
    }
    Ok(())
}

async fn medians(sessions: &[SessionContext; 2], sql: impl Fn(usize) -> String) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for key in 1..=RUNS {
        // The sessions take turns to go first, since the second finds the caches warm.
        for side in [key % 2, 1 - key % 2] {
            let (sql, started) = (sql(key), Instant::now());
            query(&sessions[side], &sql).await;
            times[side].push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
    times.map(|mut times| quantile(&mut times, 0.5))
}
