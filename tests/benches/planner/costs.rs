//! Times joins of generated integer keys, with each algorithm forced by DataFusion's settings.

use std::time::Instant;

use anyhow::Result;
use datafusion::prelude::SessionContext;

use crate::workload::{run as query, stock};

const PROBE_ROWS: usize = 4_000_000;

pub async fn run() -> Result<()> {
    let ctx = stock();
    query(&ctx, "SET datafusion.optimizer.join_reordering = false").await;
    println!("nanoseconds of waiting on 2 partitions; keys are shuffled, and `spread` apart");
    println!("spread,build_rows,algorithm,for_each_build_row,for_each_probe_row,for_each_match");
    for (spread, build_rows) in [1, 101]
        .into_iter()
        .flat_map(|s| [4_000, 64_000, 1_000_000, 4_000_000].map(|b| (s, b)))
    {
        let keys = |rows: usize, offset: usize| {
            let key = format!("(value * 2654435761 % {build_rows} * 2 + {offset}) * {spread}");
            format!("SELECT {key} AS k FROM generate_series(1, {rows})")
        };
        let tables = [
            ("b", keys(build_rows, 0)),
            ("one", keys(1, 1)),
            ("miss", keys(PROBE_ROWS, 1)),
            ("hit", keys(PROBE_ROWS, 0)),
        ];
        for (name, select) in tables {
            query(&ctx, &format!("CREATE OR REPLACE TABLE {name} AS {select}")).await;
        }
        for (name, threshold, hash) in [
            ("broadcast", 1u64 << 40, true),
            ("partitioned", 0, true),
            ("sort-merge", 0, false),
        ] {
            if !hash && spread > 1 {
                continue;
            }
            query(
                &ctx,
                &format!(
                    "SET datafusion.optimizer.hash_join_single_partition_threshold = {threshold}"
                ),
            )
            .await;
            query(
                &ctx,
                &format!("SET datafusion.optimizer.prefer_hash_join = {hash}"),
            )
            .await;
            let mut times = Vec::new();
            for probe in ["one", "miss", "hit"] {
                times.push(
                    nanoseconds(
                        &ctx,
                        &format!("SELECT count(*) FROM b JOIN {probe} p ON b.k = p.k"),
                    )
                    .await,
                );
            }
            let per_probe = |from: usize| (times[from + 1] - times[from]) / PROBE_ROWS as f64;
            println!(
                "{spread},{build_rows},{name},{:.1},{:.1},{:.1}",
                times[0] / build_rows as f64,
                per_probe(0),
                per_probe(1)
            );
        }
    }
    let sorted = format!("generate_series(1, {PROBE_ROWS})");
    query(&ctx, "SET datafusion.optimizer.prefer_hash_join = false").await;
    let merge = format!("SELECT count(*) FROM {sorted} a JOIN {sorted} b ON a.value = b.value");
    println!(
        "merge of sorted inputs, for each row: {:.1}",
        nanoseconds(&ctx, &merge).await / 2.0 / PROBE_ROWS as f64
    );
    let pairs =
        "SELECT count(*) FROM (SELECT k FROM b LIMIT 20) b JOIN miss p ON b.k > p.k + 1000000000";
    println!(
        "nested loop, for each pair: {:.2}",
        nanoseconds(&ctx, pairs).await / 20.0 / PROBE_ROWS as f64
    );
    Ok(())
}

async fn nanoseconds(ctx: &SessionContext, sql: &str) -> f64 {
    let mut fastest = f64::INFINITY;
    for _ in 0..3 {
        let started = Instant::now();
        query(ctx, sql).await;
        fastest = fastest.min(started.elapsed().as_secs_f64() * 1e9);
    }
    fastest
}
