//! A large `ORDER BY ... LIMIT` gives the heap's rows.

use std::pin::pin;
use std::sync::Arc;

use datafusion::physical_plan::collect;

use crate::operators::rows_in_order;
use crate::own_plan::rows_given;
use crate::shop::{believing, text};
use crate::workload::{run, stock, with_warper};

#[tokio::test(flavor = "multi_thread")]
async fn batches_give_the_heaps_rows_in_every_order() {
    let (stock, folder) = (stock(), tempfile::tempdir().unwrap());
    let file = folder.path().join("t.parquet").display().to_string();
    let columns = "value % 99999 AS id, nullif(value * 7919 % 9, 4) AS few, \
        CASE WHEN value % 50 = 0 THEN NULL ELSE value * 7919 % 10007 / 7.0 END AS float, \
        'a string behind a view, ' || (value * 31 % 5003) AS text";
    for sql in [
        "SET datafusion.execution.batch_size = 700".to_owned(),
        format!(
            "COPY (SELECT {columns} FROM range(20000)) TO '{file}' OPTIONS ('format.max_row_group_size' 900)"
        ),
        format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"),
    ] {
        run(&stock, &sql).await;
    }
    let ours = with_warper(&stock, &believing(|_| None));
    for key in ["id", "few", "float", "text", "id % 1000"] {
        for (direction, limit) in [
            ("ASC", "1000"),
            ("DESC", "1500 OFFSET 10"),
            ("ASC NULLS FIRST", "3000"),
            ("DESC NULLS LAST", "30000"),
        ] {
            let sql = format!("SELECT * FROM t ORDER BY {key} {direction}, id DESC LIMIT {limit}");
            assert!(
                text(&ours, &format!("EXPLAIN {sql}"))
                    .await
                    .contains("BatchTopKExec"),
                "{sql}"
            );
            let (rows, expected) = (run(&ours, &sql).await, run(&stock, &sql).await);
            assert!(rows_in_order(&rows) == rows_in_order(&expected), "{sql}");
        }
    }
    assert_eq!(ours.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test]
async fn zeros_of_both_signs_give_the_heaps_rows() {
    let stock = stock();
    run(&stock, "SET datafusion.execution.target_partitions = 1").await;
    let ours = with_warper(&stock, &believing(|_| None));
    for is_negative in ["value < 25000", "value >= 25000", "value % 3 = 0"] {
        let zero = format!("CASE WHEN {is_negative} THEN -0.0 ELSE 0.0 END");
        let table =
            format!("t AS SELECT value * 7919 % 50021 AS id, {zero} AS z FROM range(50000)");
        run(&stock, &format!("CREATE OR REPLACE TABLE {table}")).await;
        for order in ["z, id", "z DESC, id", "id % 2, z DESC, id DESC"] {
            let sql = format!("SELECT id FROM t ORDER BY {order} LIMIT 1500");
            let plan = text(&ours, &format!("EXPLAIN {sql}")).await;
            assert!(plan.contains("BatchTopKExec"), "{plan}");
            let (rows, expected) = (run(&ours, &sql).await, run(&stock, &sql).await);
            assert!(
                rows_in_order(&rows) == rows_in_order(&expected),
                "{is_negative}: {sql}"
            );
        }
    }
}

#[tokio::test]
async fn ties_are_pruned_and_a_row_that_can_fail_is_left_to_the_heap() {
    let (stock, folder) = (stock(), tempfile::tempdir().unwrap());
    let file = folder.path().join("t.parquet").display().to_string();
    let columns =
        "value AS id, value % 4 AS level, CASE WHEN value = 99999 THEN 0 ELSE 1 END AS parts";
    for sql in [
        "SET datafusion.execution.target_partitions = 1".to_owned(),
        format!(
            "COPY (SELECT {columns} FROM range(100000)) TO '{file}' OPTIONS ('format.max_row_group_size' 10000)"
        ),
        format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"),
    ] {
        run(&stock, &sql).await;
    }
    let ours = with_warper(&stock, &believing(|_| None));
    for order in ["level", "level, id"] {
        let sql = format!("SELECT * FROM t ORDER BY {order} LIMIT 1200");
        assert_eq!(rows_given(&ours, &sql, "BatchTopKExec").await, 1200);
        assert!(
            rows_given(&ours, &sql, "DataSourceExec").await <= 10_000,
            "{sql}"
        );
    }
    let dividing = "SELECT level, 6 / parts FROM t ORDER BY level LIMIT 1200";
    let plan = text(&ours, &format!("EXPLAIN {dividing}")).await;
    assert!(!plan.contains("BatchTopKExec"), "{plan}");
    assert_eq!(text(&ours, dividing).await, text(&stock, dividing).await);
}

#[tokio::test]
async fn a_long_selection_lets_its_task_be_cancelled() {
    let stock = stock();
    run(&stock, "SET datafusion.execution.target_partitions = 1").await;
    let columns = "value * 7919 % 1009 AS a, value * 104729 % 1000003 AS b";
    run(
        &stock,
        &format!("CREATE TABLE t AS SELECT {columns} FROM range(1000000)"),
    )
    .await;
    let ours = with_warper(&stock, &believing(|_| None));
    let query = warper_sql::sql(&ours, "SELECT * FROM t ORDER BY a, b LIMIT 900000").await;
    let mut plan = query.unwrap().create_physical_plan().await.unwrap();
    while plan.name() != "BatchTopKExec" {
        plan = Arc::clone(plan.children()[0]);
    }
    let mut rows = pin!(collect(Arc::clone(&plan), ours.task_ctx()));
    // Reading the table yields once at most, so any further yields come from the operator's own
    // work.
    let mut pauses = 0;
    while plan.metrics().unwrap().output_rows().unwrap_or(0) == 0
        && futures::poll!(&mut rows).is_pending()
    {
        pauses += 1;
        tokio::task::yield_now().await;
    }
    assert!(pauses > 3, "{pauses}");
}
