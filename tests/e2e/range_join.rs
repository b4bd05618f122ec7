//! The range join gives the nested loop's rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_warper::JoinAlgorithm;

use crate::operators::rows_of;
use crate::shop::{app, believing, choices, estimate, prepare};
use crate::workload::{run, stock, with_warper};

/// Sessions with Warper and without, on the tables `points` and `bands`. `of` makes each value from
/// an expression that gives a number from 0 to 50, or NULL.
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
        // The filter hides the table's size from DataFusion, so that the model's estimate decides.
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

/// Registers `tried`, which gives its first argument, and counts the pairs that it is given.
fn count_pairs(sessions: &[SessionContext; 2]) -> Arc<AtomicUsize> {
    let pairs = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    for (ctx, pairs) in sessions.iter().zip(pairs.clone()) {
        let tried = Arc::new(move |arguments: &[ColumnarValue]| {
            pairs.fetch_add(ColumnarValue::values_to_arrays(arguments)?[0].len(), SeqCst);
            Ok(arguments[0].clone())
        });
        let types = vec![Int64, Int64];
        ctx.register_udf(create_udf(
            "tried",
            types,
            Int64,
            Volatility::Immutable,
            tried,
        ));
    }
    Arc::clone(&pairs[0])
}

#[tokio::test]
async fn a_row_that_needs_one_match_looks_for_no_more() {
    let sessions = sessions(|number| number.to_owned()).await;
    let pairs = count_pairs(&sessions);
    // Nearly all of the 27,000 pairs match.
    let on = "x BETWEEN low - 99 AND high + 99 AND tried(points.id, bands.id) >= 0";
    run(
        &sessions[0],
        "SET datafusion.optimizer.join_reordering = false",
    )
    .await;
    for kind in ["LEFT SEMI", "RIGHT SEMI", "LEFT ANTI", "RIGHT ANTI"] {
        let sql = format!("SELECT * FROM points {kind} JOIN bands ON {on}");
        assert_is_range_join_with_stocks_rows(&sessions, &sql).await;
        assert!((1..1000).contains(&pairs.swap(0, SeqCst)), "{sql}");
    }
}

#[tokio::test]
async fn the_narrowest_bounds_are_looked_up_wherever_they_are_written() {
    let sessions = sessions(|number| number.to_owned()).await;
    let pairs = count_pairs(&sessions);
    let wide = "points.id BETWEEN bands.id - 999 AND bands.id + 999";
    let tried = "tried(points.id, bands.id) >= 0";
    for on in [
        format!("{tried} AND {wide} AND abs(x) BETWEEN low AND high"),
        format!("{tried} AND abs(x) <= high AND {wide} AND abs(x) >= low"),
    ] {
        let sql = format!("SELECT * FROM points JOIN bands ON {on}");
        assert_is_range_join_with_stocks_rows(&sessions, &sql).await;
        assert!((1..2000).contains(&pairs.swap(0, SeqCst)), "{sql}");
    }
}
