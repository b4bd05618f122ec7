//! The range join gives the nested loop's rows.

use datafusion::prelude::SessionContext;
use datafusion_warper::JoinAlgorithm;

use crate::operators::rows_of;
use crate::shop::{app, believing, choices, estimate, prepare};
use crate::workload::{run, stock, with_warper};

/// Stock and Warper, on `points` and `bands` whose values are `of` a number from 0 to 50, or NULL.
async fn sessions(of: impl Fn(&str) -> String) -> [SessionContext; 2] {
    let stock = stock();
    run(&stock, "SET datafusion.execution.batch_size = 64").await;
    let [x, low, high] = [
        "value * 7 % 51",
        "value * 11 % 47",
        "value * 11 % 47 + value % 5 - 1",
    ]
    .map(|number| of(&format!("nullif(abs({number}), 13)")));
    for table in [
        format!("points AS SELECT value AS id, {x} AS x FROM range(300)"),
        format!("bands AS SELECT value AS id, {low} AS low, {high} AS high FROM range(90)"),
    ] {
        // The filter hides the size from DataFusion, so that the model's decides.
        let name = table.split(' ').next().unwrap();
        run(&stock, &format!("CREATE TABLE all_{table}")).await;
        run(
            &stock,
            &format!("CREATE VIEW {name} AS SELECT * FROM all_{name} WHERE id % 40 <> 1"),
        )
        .await;
    }
    [with_warper(&stock, &believing(|_| Some(1e5))), stock]
}

async fn assert_is_range_join_with_stocks_rows([ours, stock]: &[SessionContext; 2], sql: &str) {
    let joins = choices(ours, sql).await;
    assert_eq!(joins[0].algorithm, JoinAlgorithm::Range, "{sql}");
    let expected = rows_of(stock, sql).await;
    assert!(!expected.is_empty(), "{sql}");
    assert_eq!(rows_of(ours, sql).await, expected, "{sql}");
}

#[tokio::test]
async fn every_join_type_builds_on_either_side() {
    let sessions = sessions(|number| number.to_owned()).await;
    for on in [
        "x BETWEEN low AND high",
        "low < x + 1 AND high > x AND (points.id + bands.id) % 7 < 3",
    ] {
        for (a, b) in [("points", "bands"), ("bands", "points")] {
            let kinds = [
                "INNER",
                "LEFT",
                "FULL",
                "LEFT SEMI",
                "LEFT ANTI",
                "RIGHT SEMI",
                "RIGHT ANTI",
            ];
            let joins = kinds.map(|kind| format!("SELECT * FROM {a} {kind} JOIN {b} ON {on}"));
            let mark =
                format!("SELECT * FROM {a} WHERE id < 9 OR EXISTS (SELECT 1 FROM {b} WHERE {on})");
            for sql in joins.into_iter().chain([mark]) {
                assert_is_range_join_with_stocks_rows(&sessions, &sql).await;
            }
        }
    }
}

#[tokio::test]
async fn every_kind_of_value_is_compared_as_sql_compares_it() {
    for value in [
        "CAST(# AS TINYINT)",
        "9223372036854775757 + least(#, 50)",
        "arrow_cast(#, 'UInt64') * arrow_cast(300000000000000000, 'UInt64')",
        "CAST(# - 25 AS DECIMAL(20, 0)) * CAST(1e18 AS DECIMAL(19, 0))",
        "CASE # WHEN 3 THEN CAST('NaN' AS DOUBLE) WHEN 24 THEN -0.0 ELSE (# - 25) / 3.0 END",
        "CAST(CAST(# AS INT) AS DATE)",
        "to_timestamp(#)",
    ] {
        let sessions = sessions(|number| value.replace('#', number)).await;
        for on in ["x BETWEEN low AND high", "x > low AND x < high"] {
            let sql = format!("SELECT points.id, bands.id FROM points JOIN bands ON {on}");
            assert_is_range_join_with_stocks_rows(&sessions, &sql).await;
        }
    }
}

#[tokio::test]
async fn a_condition_meets_only_the_pairs_that_its_guard_passes() {
    let sessions = sessions(|number| number.to_owned()).await;
    // Without an order or a grouping, no retry would hide a failure.
    let sql = "SELECT points.id, bands.id FROM points JOIN bands \
        ON x BETWEEN low AND high AND x <> low AND 4 / (x - low) > 1";
    assert_is_range_join_with_stocks_rows(&sessions, sql).await;
}

#[tokio::test]
async fn the_two_bounds_of_a_range_are_estimated_together() {
    let (ctx, warper) = app().await;
    let sql = "SELECT * FROM sales JOIN items ON item >= items.id AND item < items.id + 5";
    prepare(&warper, &ctx, sql).await;
    // Each of 40,000 sales has about five items, where independent bounds would give it 125.
    let rows = estimate(&warper, &ctx, sql).await.unwrap().rows;
    assert!((1e5..4e5).contains(&rows), "{rows}");
    assert_eq!(choices(&ctx, sql).await[0].algorithm, JoinAlgorithm::Range);
}
