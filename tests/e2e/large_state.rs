//! Restarts on a state as large as that of TPC-DS, with and without room for it in memory.

use std::path::Path;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper, WarperBuilder};
use itertools::Itertools;
use tempfile::tempdir;

use crate::shop::{estimate, prepare, text};
use crate::state::{folder, snapshots};
use crate::workload::{run, stock, with_warper};

/// A stock session with the tables `t0`, `t1`, ... of integers.
async fn tables(count: usize, columns: usize, rows: usize) -> SessionContext {
    let ctx = stock();
    for table in 0..count {
        let columns = (0..columns).map(|at| format!("value * {} + {table} AS c{at}", at + 1));
        let select = format!("SELECT {} FROM range({rows})", columns.format(", "));
        run(&ctx, &format!("CREATE TABLE t{table} AS {select}")).await;
    }
    ctx
}

fn start(
    builder: WarperBuilder,
    state: &Path,
    tables: &SessionContext,
) -> (SessionContext, Warper) {
    let warper = builder.manual_clock().state(folder(state)).build();
    (with_warper(tables, &warper), warper)
}

fn query(table: usize, bound: usize) -> String {
    format!("SELECT c0 FROM t{table} WHERE c0 % 7 < {bound}")
}

/// Runs a query, lets the background work tidy up, and saves.
async fn serve((ctx, warper): &(SessionContext, Warper), sql: &str) {
    prepare(warper, ctx, sql).await;
    run(ctx, sql).await;
    warper.settle().await.unwrap();
    warper.advance(Duration::from_secs(30)).await.unwrap();
    warper.save().await.unwrap();
}

async fn learn(state: &Path, tables: &SessionContext, count: usize) -> (SessionContext, Warper) {
    let (ctx, warper) = start(Warper::builder(), state, tables);
    let all = (0..count).map(|table| format!("SELECT max(c0) FROM t{table}"));
    prepare(&warper, &ctx, &all.collect_vec().join(" UNION ALL ")).await;
    for table in 0..count {
        run(&ctx, &query(table, 1)).await;
        // The queue of reports is bounded, so let it drain.
        if table % 100 == 99 {
            warper.settle().await.unwrap();
        }
    }
    warper.settle().await.unwrap();
    warper.save().await.unwrap();
    (ctx, warper)
}

/// How many of the tables a new process finds in the store, with their samples and counts.
async fn warm_tables(state: &Path, tables: &SessionContext, count: usize) -> usize {
    // New samples would have only 2 rows, which tells them from stored ones.
    let (ctx, warper) = start(
        Warper::builder().learning(false).sample_rows(2),
        state,
        tables,
    );
    let all = (0..count).map(|table| query(table, 1)).join(" UNION ALL ");
    prepare(&warper, &ctx, &all).await;
    let sampled = text(
        &ctx,
        "SELECT name FROM warper_tables() WHERE sampled_rows >= 20",
    )
    .await;
    let mut warm = 0;
    for name in sampled.lines() {
        let counted = estimate(&warper, &ctx, &query(name[1..].parse().unwrap(), 1)).await;
        warm += usize::from(counted.unwrap().source == Source::Observed);
    }
    warm
}

fn newest_bytes(state: &Path) -> u64 {
    snapshots(state).last().unwrap().metadata().unwrap().len()
}

#[tokio::test]
async fn a_large_state_keeps_its_size_and_its_tables_whatever_room_there_is() {
    const TABLES: usize = 14;
    let (state, tables) = (tempdir().unwrap(), tables(TABLES, 32, 17_000).await);
    let sketch_bytes = async |ctx| {
        let bytes = text(
            ctx,
            "SELECT sketch_bytes FROM warper_tables() WHERE name = 't0'",
        )
        .await;
        bytes.parse::<f64>().unwrap()
    };
    let (first, _) = learn(state.path(), &tables, TABLES).await;
    let (made, stored) = (sketch_bytes(&first).await, newest_bytes(state.path()));
    assert!(stored > 56_000_000, "{stored}");

    let restarted = start(Warper::builder(), state.path(), &tables);
    serve(&restarted, &query(0, 2)).await;
    let loaded = sketch_bytes(&restarted.0).await;
    assert!((loaded / made - 1.0).abs() < 0.1, "{loaded} for {made}");

    let short = Warper::builder().max_sketch_bytes(10 << 20).sample_rows(2);
    let short = start(short, state.path(), &tables);
    for table in [0, TABLES - 1] {
        serve(&short, &query(table, 3)).await;
        assert!(newest_bytes(state.path()).abs_diff(stored) < stored / 1000);
    }
    assert_eq!(warm_tables(state.path(), &tables, TABLES).await, TABLES);

    // A table that is only in the store can still be forgotten.
    assert!(short.1.forget("t7").await.unwrap());
    serve(&short, &query(0, 4)).await;
    assert_eq!(warm_tables(state.path(), &tables, TABLES).await, TABLES - 1);
}

#[tokio::test]
async fn a_state_of_many_tables_keeps_those_that_are_not_in_use() {
    const TABLES: usize = 270;
    let (state, tables) = (tempdir().unwrap(), tables(TABLES, 1, 20).await);
    learn(state.path(), &tables, TABLES).await;
    serve(
        &start(Warper::builder(), state.path(), &tables),
        &query(0, 2),
    )
    .await;
    assert_eq!(warm_tables(state.path(), &tables, TABLES).await, TABLES);
}
