//! Rows that are grouped before their joins give stock's aggregates, to the last digit.

use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;

use crate::operators::sorted_rows;
use crate::own_plan::OwnPlan;
use crate::shop::{prepare, shop, text};
use crate::workload::{run, stock, with_warper};

/// A session that has sketched the tables of `sql`.
async fn sketched(stock: &SessionContext, sql: &str) -> SessionContext {
    let warper = Warper::builder().learning(false).build();
    let ctx = with_warper(stock, &warper);
    prepare(&warper, &ctx, sql).await;
    ctx
}

/// Only the rewrite's columns have numbered names.
fn groups_early(plan: &OwnPlan) -> bool {
    plan.text().contains("total#")
}

#[tokio::test]
async fn sums_and_means_are_stocks_for_the_largest_values_of_every_type() {
    let stock = stock();
    run(
        &stock,
        "CREATE TABLE b AS SELECT value % 5 AS k FROM range(1500)",
    )
    .await;
    let nines = |digits| "9".repeat(digits);
    for (data_type, largest) in [
        ("Int8", i8::MAX.to_string()),
        ("Int64", i64::MAX.to_string()),
        ("UInt64", u64::MAX.to_string()),
        ("Float32", "16777216".to_owned()),
        ("Decimal128(5, 2)", "999.99".to_owned()),
        ("Decimal128(25, 0)", nines(25)),
        ("Decimal128(26, 3)", nines(23)),
        ("Decimal128(34, 0)", nines(34)),
        ("Decimal128(34, 20)", nines(14)),
        ("Decimal128(38, 2)", nines(36)),
        ("Decimal128(38, 34)", nines(4)),
        ("Decimal256(60, 5)", nines(55)),
    ] {
        let value = |text: &str| format!("arrow_cast('{text}', '{data_type}')");
        let least = match data_type {
            "UInt64" => value("0"),
            _ => value(&format!("-{largest}")),
        };
        // The values of the first two keys cancel out, the third key has only NULLs, and the mean
        // of the fourth is a recurring decimal.
        let x = format!(
            "CASE value % 4 WHEN 0 THEN {} WHEN 1 THEN {least} \
            WHEN 3 THEN CASE WHEN value % 3 = 0 THEN {} ELSE {} END END",
            value(&largest),
            value("2"),
            value("0"),
        );
        let table = format!("a AS SELECT value % 4 AS k, {x} AS x FROM range(6000)");
        run(&stock, &format!("CREATE OR REPLACE TABLE {table}")).await;
        let from = "FROM a JOIN b ON a.k = b.k";
        let ctx = sketched(&stock, &format!("SELECT 1 {from}")).await;
        for sql in [
            format!("SELECT sum(x), count(x) {from}"),
            format!("SELECT a.k, sum(x), avg(x), count(x), count(*) {from} GROUP BY a.k"),
            format!("SELECT avg(x) {from} WHERE b.k <> 1"),
        ] {
            let plan = OwnPlan::of(&ctx, &sql).await;
            assert!(groups_early(&plan), "{data_type}: {}", plan.text());
            let (ours, expected) = (plan.run(&ctx).await.unwrap(), run(&stock, &sql).await);
            assert_eq!(
                sorted_rows(&ours),
                sorted_rows(&expected),
                "{data_type}: {sql}"
            );
            assert_eq!(ours[0].schema(), expected[0].schema());
        }
    }
}

/// A chain of `tables` copies of 70,000 rows that all match, each joined on another column.
async fn chain(stock: &SessionContext, tables: usize) -> String {
    let table = "t AS SELECT value % 1 AS head, value % 1 AS tail, 2 AS x FROM range(70000)";
    run(stock, &format!("CREATE OR REPLACE TABLE {table}")).await;
    let join = |at: usize| format!(" JOIN t t{at} ON t{}.tail = t{at}.head", at - 1);
    format!("FROM t t0{}", String::from_iter((1..tables).map(join)))
}

#[tokio::test]
async fn a_count_too_large_for_its_type_is_an_error_that_is_not_retried() {
    let stock = stock();
    let from = chain(&stock, 3).await;
    let ctx = sketched(&stock, &format!("SELECT 1 {from}")).await;
    let fits = text(&ctx, &format!("SELECT count(*), avg(t0.x) {from}")).await;
    assert_eq!(fits, format!("{}|2.0", 70_000_i64.pow(3)));
    for tables in [4, 7] {
        let from = chain(&stock, tables).await;
        let ctx = sketched(&stock, &format!("SELECT 1 {from}")).await;
        for select in ["count(*)", "avg(t0.x)"] {
            let query = warper_sql::sql(&ctx, &format!("SELECT {select} {from}")).await;
            let error = query.unwrap().collect().await.unwrap_err().to_string();
            assert!(
                error.contains("more rows than a BIGINT can count"),
                "{error}"
            );
        }
    }
}

#[tokio::test]
async fn what_can_fail_stays_above_the_joins_of_a_grouping_that_streams() {
    let (stock, folder) = (stock(), tempfile::tempdir().unwrap());
    let file = folder.path().join("lines.parquet").display().to_string();
    // The last order has no header, and its lines have no units.
    let lines =
        "SELECT value / 16 AS id, CAST(value < 479984 AS BIGINT) AS units FROM range(480000)";
    for sql in [
        format!("COPY ({lines} ORDER BY id) TO '{file}'"),
        format!(
            "CREATE EXTERNAL TABLE lines (id BIGINT, units BIGINT) STORED AS PARQUET LOCATION '{file}' WITH ORDER (id)"
        ),
        "CREATE TABLE headers AS SELECT value AS id FROM range(29999)".to_owned(),
    ] {
        run(&stock, &sql).await;
    }
    let sql = |share: &str| {
        let joins = ["a", "b", "c"].map(|name| format!("JOIN headers {name} ON l.id = {name}.id"));
        let from = format!("FROM lines l {}", joins.join(" "));
        format!("SELECT l.id, sum({share}), min(a.id + b.id + c.id) {from} GROUP BY l.id")
    };
    let (safe, fallible) = (sql("60 * units"), sql("60 / units"));
    let ctx = sketched(&stock, &safe).await;
    assert!(groups_early(&OwnPlan::of(&ctx, &safe).await));
    let ours = OwnPlan::of(&ctx, &fallible).await.run(&ctx).await.unwrap();
    assert!(sorted_rows(&ours) == sorted_rows(&run(&stock, &fallible).await));
}

#[tokio::test]
async fn the_extremes_of_texts_are_not_kept_for_many_small_groups() {
    let stock = stock();
    for table in [
        "notes AS SELECT value % 50000 AS k, value AS n, 'note ' || value AS note FROM range(1000000)",
        "tags AS SELECT value % 50000 AS k, value AS tag FROM range(200000)",
    ] {
        run(&stock, &format!("CREATE TABLE {table}")).await;
    }
    let sql = |of| {
        format!(
            "SELECT min({of}), max({of}), count(*), sum(DISTINCT tag) FROM notes JOIN tags USING (k)"
        )
    };
    let ctx = sketched(&stock, &sql("n")).await;
    for (column, is_grouped) in [("n", true), ("note", false)] {
        let plan = OwnPlan::of(&ctx, &sql(column)).await.text();
        assert_eq!(plan.contains("as part#"), is_grouped, "{plan}");
    }
}

#[tokio::test]
async fn measures_that_differ_only_in_a_time_zone_are_kept_apart() {
    let stock = shop().await;
    let [two, five] = [2, 5].map(|hour| {
        format!(
            "date_part('hour', CASE WHEN a.qty >= 0 \
            THEN TIMESTAMP '2020-01-01 0{hour}:00:00' AT TIME ZONE '+0{hour}:00' END)"
        )
    });
    let sql = format!(
        "SELECT sum(h), sum({two}) FROM (SELECT {five} AS h, a.qty \
        FROM sales a JOIN items b ON a.qty = b.kind) a"
    );
    let ctx = sketched(&stock, &sql).await;
    assert!(groups_early(&OwnPlan::of(&ctx, &sql).await));
    assert_eq!(text(&ctx, &sql).await, text(&stock, &sql).await);
}
