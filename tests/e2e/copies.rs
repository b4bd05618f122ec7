//! Stored state is used for a copy of a table's files, and for no other table.

use std::fs;
use std::path::Path;

use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper, WarperBuilder};
use tempfile::{TempDir, tempdir};

use crate::shop::{estimate, eventually, prepare, text};
use crate::state::{folder, snapshots, store_one};
use crate::workload::{run, stock, with_warper};

const JOIN: &str = "SELECT * FROM sales JOIN items ON item = id WHERE kind < 5 AND year = 2024";

/// Writes `sales` in a folder for its `year`, and `items` with one `name` among its rows.
fn write(data: &Path, year: usize, name: &str) {
    let sales = String::from_iter((0..3000).map(|n| format!("{},{}\n", n * n % 97, n % 7)));
    let items =
        (0..100).map(|id| format!("{id},{},{}\n", id % 10, if id == 50 { name } else { "x" }));
    let sales_folder = data.join(format!("sales/year={year}"));
    fs::create_dir_all(&sales_folder).unwrap();
    fs::write(sales_folder.join("a.csv"), format!("item,qty\n{sales}")).unwrap();
    let items = format!("id,kind,name\n{}", String::from_iter(items));
    fs::write(data.join("items.csv"), items).unwrap();
}

fn written(year: usize, name: &str) -> TempDir {
    let data = tempdir().unwrap();
    write(data.path(), year, name);
    data
}

async fn session(warper: &Warper, data: &TempDir) -> SessionContext {
    let (ctx, data) = (with_warper(&stock(), warper), data.path().display());
    for table in [
        format!(
            "sales (item INT, qty INT, year INT) PARTITIONED BY (year) LOCATION '{data}/sales/'"
        ),
        format!("items LOCATION '{data}/items.csv'"),
    ] {
        run(
            &ctx,
            &format!("CREATE EXTERNAL TABLE {table} STORED AS CSV"),
        )
        .await;
    }
    ctx
}

fn on(state: &TempDir) -> WarperBuilder {
    Warper::builder().state(folder(state.path()))
}

/// The state of a process that has run `JOIN` on `data`.
async fn learned(data: &TempDir) -> TempDir {
    let state = tempdir().unwrap();
    let warper = on(&state).build();
    let ctx = session(&warper, data).await;
    prepare(&warper, &ctx, JOIN).await;
    run(&ctx, JOIN).await;
    warper.settle().await.unwrap();
    warper.save().await.unwrap();
    state
}

async fn source(warper: &Warper, ctx: &SessionContext) -> Option<Source> {
    Some(estimate(warper, ctx, JOIN).await?.source)
}

async fn is_warm(builder: WarperBuilder, data: &TempDir) -> bool {
    let warper = builder.learning(false).build();
    let ctx = session(&warper, data).await;
    prepare(&warper, &ctx, JOIN).await;
    source(&warper, &ctx).await == Some(Source::Observed)
}

#[tokio::test]
async fn files_that_are_copied_elsewhere_or_written_again_are_warm() {
    let data = written(2024, "secret");
    let state = learned(&data).await;
    assert!(is_warm(on(&state), &written(2024, "secret")).await);
    write(data.path(), 2024, "secret");
    assert!(is_warm(on(&state), &data).await);
}

#[tokio::test]
async fn a_copy_is_recognised_unasked_for_every_provider_and_is_stored_once() {
    let state = learned(&written(2024, "secret")).await;
    let (warper, copy) = (on(&state).build(), written(2024, "secret"));
    let ctx = session(&warper, &copy).await;
    run(&ctx, JOIN).await;
    let is_observed = async || {
        estimate(&warper, &ctx, JOIN)
            .await
            .is_some_and(|e| e.source == Source::Observed)
    };
    eventually("the stored count", is_observed).await;
    let other = session(&warper, &copy).await;
    assert_eq!(source(&warper, &other).await, Some(Source::Observed));

    run(&ctx, "SELECT * FROM items WHERE kind = 3").await;
    warper.settle().await.unwrap();
    warper.save().await.unwrap();
    let samples = snapshots(state.path()).into_iter().map(|file| {
        let bytes = fs::read(file).unwrap();
        String::from_utf8_lossy(&bytes).matches("xsecretx").count()
    });
    assert_eq!(samples.max(), Some(1));
}

#[tokio::test]
async fn one_other_byte_or_partition_value_makes_another_table() {
    let state = learned(&written(2024, "secret")).await;
    for (year, name, sql) in [
        (2024, "secreT", "SELECT * FROM items WHERE name = 'secreT'"),
        (
            2025,
            "secret",
            "SELECT * FROM sales WHERE year = 2025 AND qty = 0",
        ),
    ] {
        let (warper, other) = (on(&state).learning(false).build(), written(year, name));
        let ctx = session(&warper, &other).await;
        prepare(&warper, &ctx, JOIN).await;
        assert_ne!(source(&warper, &ctx).await, Some(Source::Observed));
        let rows = estimate(&warper, &ctx, sql).await.unwrap().rows.round();
        let count = text(&ctx, &sql.replace('*', "count(*)")).await;
        assert_eq!(rows.to_string(), count);
    }
}

#[tokio::test]
async fn a_table_that_may_not_be_read_is_not_hashed() {
    let state = learned(&written(2024, "secret")).await;
    assert!(!is_warm(on(&state).sketches(false), &written(2024, "secret")).await);
}

#[tokio::test]
async fn a_copy_that_changes_shares_nothing_with_the_original() {
    let (data, copy) = (written(2024, "secret"), written(2024, "secret"));
    let state = learned(&data).await;
    let warper = on(&state).build();
    let mut sessions = Vec::new();
    for data in [&copy, &data] {
        let ctx = session(&warper, data).await;
        prepare(&warper, &ctx, JOIN).await;
        sessions.push(ctx);
    }
    fs::write(copy.path().join("items.csv"), "id,kind,name\n1,1,own\n").unwrap();
    warper.settle().await.unwrap();
    for (ctx, rows) in sessions.iter().zip([1.0, 100.0]) {
        let all = estimate(&warper, ctx, "SELECT * FROM items WHERE id < 1000").await;
        assert_eq!(all.unwrap().rows.round(), rows);
    }
}

/// Never regenerate the data file: it stands for the hashes that users have stored.
#[tokio::test]
async fn stored_hashes_of_content_keep_their_meaning() {
    let state = tempdir().unwrap();
    store_one(
        state.path(),
        include_bytes!("../data/format-3-contents.warper"),
    );
    assert!(is_warm(on(&state), &written(2024, "secret")).await);
}
