//! A clean CSV file goes to DataFusion's reader, and an odd value late in the file is not silently
//! changed.

use std::fs;

use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tempfile::{TempDir, tempdir};
use warper_files::{self as files, Storage};

use crate::operators::{rows_of, sorted_rows};
use crate::workload::stock;

/// With their padding, these rows are over 32 MiB.
const ROWS: usize = 34_000;
const MIDDLE: usize = ROWS / 2;
const HEADER: &str = "zip,size,day,time,flag,price";
const USUAL: &str = "90210,7,2024-01-31,2024-01-31 10:00:00,true,2.5";
const ODD: &str = "02134,2.5,2024-01-31 10:00:00,2024-01-31 10:00:00.25,maybe,NA";

/// A file of `usual` rows, except that the row `at` is `odd`.
fn large(usual: &str, at: usize, odd: &str) -> TempDir {
    let (folder, padding) = (tempdir().unwrap(), "x".repeat(1000));
    let row = |id| format!("{id},{},{padding}\n", if id == at { odd } else { usual });
    let rows = String::from_iter((0..ROWS).map(row));
    let text = format!("id,{HEADER},padding\n{rows}");
    fs::write(folder.path().join("t.csv"), text).unwrap();
    folder
}

async fn open(ctx: SessionContext, folder: &TempDir, storage: Storage) -> SessionContext {
    let path = folder.path().to_str().unwrap();
    files::register(&ctx, "t", path, storage).await.unwrap();
    assert!(ctx.table_provider("t").await.unwrap().is::<ListingTable>());
    ctx
}

fn select(columns: &str, id: usize) -> String {
    format!("SELECT {columns} FROM t WHERE id = {id}")
}

const AS_WRITTEN: &str = "02134|2.5|2024-01-31T10:00:00|2024-01-31T10:00:00.250|maybe|NULL";

#[tokio::test]
async fn a_row_that_was_not_checked_is_never_changed_to_fit() {
    let folder = large(USUAL, MIDDLE, ODD);
    let ctx = open(stock(), &folder, Storage::Disk).await;
    let table = ctx.table_provider("t").await.unwrap();
    assert_eq!(rows_of(&ctx, &select("price", MIDDLE)).await, ["NULL"]);
    for (column, cell) in HEADER.split(',').zip(ODD.split(',')).take(5) {
        let rows = warper_sql::sql(&ctx, &select(column, MIDDLE)).await;
        let error = rows.unwrap().collect().await.unwrap_err();
        let cause = format!("the column {column} has '{cell}'");
        assert!(error.to_string().contains(&cause), "{error}");
        assert!(files::may_lack_check(table.as_ref(), &error));
    }
    let ctx = open(stock(), &folder, Storage::CheckedDisk).await;
    assert_eq!(rows_of(&ctx, &select(HEADER, MIDDLE)).await, [AS_WRITTEN]);
}

#[tokio::test]
async fn the_last_rows_and_a_columns_first_value_have_a_say_in_the_types() {
    for (usual, at) in [(USUAL, ROWS - 1), (&USUAL.replace("90210", ""), MIDDLE)] {
        let folder = large(usual, at, ODD);
        let ctx = open(stock(), &folder, Storage::Disk).await;
        assert_eq!(rows_of(&ctx, &select(HEADER, at)).await, [AS_WRITTEN]);
    }
}

#[tokio::test]
async fn what_would_need_tidying_is_refused_with_its_line() {
    let folder = large(USUAL, ROWS - 1, &USUAL.replace(",7,", ",\"$1,200.5\","));
    let path = folder.path().to_str().unwrap();
    let refused = files::register(&stock(), "t", path, Storage::Disk).await;
    let error = refused.unwrap_err().to_string();
    let cause = format!("t.csv: line {} has '$1,200.5'", ROWS + 1);
    assert!(
        error.contains(&cause) && error.contains("32 MiB"),
        "{error}"
    );
}

#[tokio::test]
async fn a_small_file_whose_late_rows_widen_its_types_is_not_held_in_memory() {
    let folder = tempdir().unwrap();
    let rows = format!("0,{USUAL}\n").repeat(10_000);
    let text = format!("id,{HEADER}\n{rows}1,{ODD}\n");
    fs::write(folder.path().join("t.csv"), text).unwrap();
    let ctx = open(stock(), &folder, Storage::Disk).await;
    assert_eq!(rows_of(&ctx, &select(HEADER, 1)).await, [AS_WRITTEN]);
}

#[tokio::test]
async fn quotes_keep_a_file_in_one_partition_only_if_a_value_would_be_cut() {
    // Each line of the long value looks like a row.
    let long = format!("\"{}7,end\"", "7,line\n".repeat(100));
    let longer = format!("\"{}7,end\"", "7,line\n".repeat(150_000));
    for (middle, partitions) in [("\"a, \"\"b\"\"\"", 2), (&long, 1), (&longer, 1)] {
        let (folder, half) = (tempdir().unwrap(), "1,\"a, b\"\n".repeat(1000));
        let text = format!("id,note\n{half}1,{middle}\n{half}");
        fs::write(folder.path().join("t.csv"), text).unwrap();
        let config = SessionConfig::new().with_target_partitions(2);
        let ctx = SessionContext::new_with_config(config.with_repartition_file_min_size(1));
        let ctx = open(ctx, &folder, Storage::Disk).await;
        let total = rows_of(&ctx, "SELECT count(*), sum(id) FROM t").await;
        assert_eq!(total, ["2001|2001"]);
        let scanned = ctx.table("t").await.unwrap().collect_partitioned().await;
        let scanned = scanned.unwrap();
        assert_eq!(scanned.len(), partitions);
        assert_eq!(sorted_rows(&scanned.concat()).len(), 2001);
    }
}

#[tokio::test]
async fn no_way_to_quote_lets_a_partition_cut_a_value() {
    let cells = [
        "x",
        "5\" nail",
        "\"\"",
        "\"a,\n1,b\"",
        "\"\"\"\n\"\"\"",
        "\"a\"\",\n\"",
        "a\"\"b",
    ];
    let (mut random, mut splits) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..150 {
        let mut cell = || cells.choose(&mut random).unwrap();
        let rows = String::from_iter((0..12).map(|id| format!("{id},{},{}\n", cell(), cell())));
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("t.csv"), format!("id,a,b\n{rows}")).unwrap();
        let mut scans = Vec::new();
        for partitions in [1, 3] {
            let config = SessionConfig::new().with_target_partitions(partitions);
            let ctx = SessionContext::new_with_config(config.with_repartition_file_min_size(1));
            let table = open(ctx, &folder, Storage::Disk).await.table("t").await;
            scans.push(table.unwrap().collect_partitioned().await.unwrap());
        }
        assert_eq!(sorted_rows(&scans[0].concat()).len(), 12, "{rows}");
        assert_eq!(
            sorted_rows(&scans[1].concat()),
            sorted_rows(&scans[0].concat()),
            "{rows}"
        );
        splits += usize::from(scans[1].len() == 3);
    }
    assert!((20..130).contains(&splits), "{splits}");
}

#[tokio::test]
async fn an_empty_row_within_a_large_file_is_null_whether_or_not_it_is_checked() {
    let folder = large(USUAL, ROWS, "");
    let (path, row) = (folder.path().join("t.csv"), format!("\n{MIDDLE},"));
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.replace(&row, &format!("\n,,,,,,,{row}"))).unwrap();
    for storage in [Storage::Disk, Storage::CheckedDisk] {
        let ctx = open(stock(), &folder, storage).await;
        assert_eq!(
            rows_of(&ctx, "SELECT count(*) - count(id) FROM t").await,
            ["1"]
        );
    }
}
