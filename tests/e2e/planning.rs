//! What planning spends: on waiting for a first sketch, and on searching for an order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion_warper::Warper;

use crate::shop::{believing, choices, prepare, text};
use crate::workload::{run, stock, with_warper};

#[tokio::test(flavor = "multi_thread")]
async fn the_first_query_on_large_tables_is_reordered() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("lines.parquet").display().to_string();
    // Digests do not compress, which makes the table too large to be sketched while a query waits.
    let lines =
        "SELECT value * 7919 % 1000 AS seller, sha512(value::varchar) AS note FROM range(450000)";
    for tables in [
        vec![format!("CREATE TABLE lines AS {lines}")],
        vec![
            format!("COPY ({lines}) TO '{file}' OPTIONS ('format.compression' 'uncompressed')"),
            format!("CREATE EXTERNAL TABLE lines STORED AS PARQUET LOCATION '{file}'"),
        ],
    ] {
        let stock = stock();
        let others = [
            "CREATE TABLE offers AS SELECT value % 1000 AS offerer FROM range(50000)",
            "CREATE TABLE sellers AS SELECT value AS id, value % 500 AS town FROM range(1000)",
        ];
        for sql in tables.iter().map(String::as_str).chain(others) {
            run(&stock, sql).await;
        }
        let ctx = with_warper(&stock, &Warper::new());
        // Wait for the sketches, however busy the machine is.
        run(&ctx, "SET warper.sketch_wait_ms = 300000").await;
        let sql = "SELECT note, offerer FROM lines JOIN offers ON seller = offerer \
            JOIN sellers ON id = offerer WHERE town = 7";
        assert_eq!(choices(&ctx, sql).await[0].build_keys, ["id"], "{tables:?}");
    }
}

#[tokio::test]
async fn the_search_for_an_order_is_skipped_only_where_it_cannot_be_repaid() {
    const POINTS: usize = 24;
    let stock = stock();
    let keys = Vec::from_iter((0..POINTS).map(|at| format!("value AS k{at}"))).join(", ");
    run(
        &stock,
        &format!("CREATE TABLE hub AS SELECT {keys} FROM range(9)"),
    )
    .await;
    let mut sql = "SELECT * FROM hub".to_owned();
    for at in 0..POINTS {
        run(
            &stock,
            &format!("CREATE TABLE p{at} AS SELECT value AS id{at} FROM range(9)"),
        )
        .await;
        sql += &format!(" JOIN p{at} ON id{at} = k{at}");
    }
    let last = format!("p{}", POINTS - 1);
    for (hub_rows, is_searched) in [(100.0, false), (1e7, true)] {
        let (asked, last) = (Arc::new(AtomicUsize::new(0)), last.clone());
        let counter = Arc::clone(&asked);
        let warper = believing(move |query| {
            counter.fetch_add(1, SeqCst);
            let has = |table: &str| query.relations.iter().any(|r| r.table.as_str() == table);
            Some(if has("hub") && !has(&last) {
                hub_rows
            } else {
                9.0
            })
        });
        let ctx = with_warper(&stock, &warper);
        run(&ctx, "SET warper.join_type = false").await;
        let first = &choices(&ctx, &sql).await[0];
        let mut keys = first.build_keys.iter().chain(&first.probe_keys);
        assert_eq!(
            keys.any(|key| *key == format!("k{}", POINTS - 1)),
            is_searched
        );
        // Without a search, the model is asked only about each table, and each join as it is
        // written.
        assert_eq!(asked.load(SeqCst) > 2 * POINTS + 1, is_searched);
    }
}

#[tokio::test]
async fn many_joins_of_small_tables_get_datafusions_plan() {
    let (stock, warper) = (stock(), Warper::new());
    run(
        &stock,
        "CREATE TABLE t AS SELECT value AS id, value % 10 AS k FROM range(50)",
    )
    .await;
    let joins = (1..20).map(|at| format!(" JOIN t t{at} ON t{at}.id = t{}.k", at - 1));
    let sql = format!("SELECT t19.k FROM t t0{}", String::from_iter(joins));
    let ctx = with_warper(&stock, &warper);
    prepare(&warper, &ctx, &sql).await;
    let explained = text(&ctx, &format!("EXPLAIN {sql}")).await;
    assert!(
        explained.contains("less time than their choices"),
        "{explained}"
    );
    assert_eq!(choices(&ctx, &sql).await, choices(&stock, &sql).await);
}

#[tokio::test]
async fn a_chain_of_projections_is_not_written_out() {
    let stock = stock();
    let table = "CREATE TABLE t AS SELECT value AS id, value % 10 AS k FROM range(5000)";
    run(&stock, table).await;
    let warper = Warper::builder().learning(false).build();
    let ctx = with_warper(&stock, &warper);
    for rows in [
        "SELECT id, k AS x FROM t",
        "SELECT a.id, b.k AS x FROM t a JOIN t b USING (id)",
    ] {
        // Written out, the last `x` would have billions of nodes.
        let chain = (0..20).fold(rows.to_owned(), |below, _| {
            format!("SELECT id, CASE WHEN x > 3 THEN x - 1 ELSE x END AS x FROM ({below})")
        });
        for query in [
            "SELECT sum(x) FROM c",
            "SELECT sum(x) FROM c JOIN t ON c.id = t.k",
        ] {
            let sql = format!("WITH c AS ({chain}) {query}");
            prepare(&warper, &ctx, &sql).await;
            assert_eq!(text(&ctx, &sql).await, text(&stock, &sql).await);
        }
    }
}
