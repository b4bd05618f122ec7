//! A large `ORDER BY ... LIMIT` gives the heap's rows.

use crate::operators::rows_in_order;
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
