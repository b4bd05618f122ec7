//! What Warper learns from the queries that run, and how it follows changes to tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_warper::{Source, Warper};
use futures::StreamExt;
use warper_core::q_error;

use crate::shop::{app, estimate, eventually, prepare, reference, text};
use crate::workload::{counted, labelled, run, stock, with_warper};

const HAVING: &str = "SELECT item FROM sales GROUP BY item HAVING count(*) > 160";

#[tokio::test]
async fn a_count_is_reused_until_the_data_changes() {
    let (ctx, warper) = app().await;
    for change in [
        "INSERT INTO sales VALUES (0, 0, 0, 0)",
        "UPDATE sales SET item = 1 WHERE qty = 0",
        "DELETE FROM sales WHERE qty = 1",
    ] {
        let rows: usize = run(&ctx, HAVING)
            .await
            .iter()
            .map(|batch| batch.num_rows())
            .sum();
        warper.settle().await.unwrap();
        let observed = estimate(&warper, &ctx, HAVING).await.unwrap();
        assert_eq!(
            (observed.source, observed.rows),
            (Source::Observed, rows as f64)
        );
        run(&ctx, change).await;
        assert_ne!(
            estimate(&warper, &ctx, HAVING).await.unwrap().source,
            Source::Observed
        );
        warper.settle().await.unwrap();
        assert_ne!(
            estimate(&warper, &ctx, HAVING).await.unwrap().source,
            Source::Observed
        );
    }
    assert!(
        text(&ctx, "SELECT * FROM warper_drifts()")
            .await
            .contains("sales|data")
    );
}

#[tokio::test]
async fn counts_cut_short_are_not_labels() {
    let (ctx, warper) = app().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sorted.parquet").display().to_string();
    run(&ctx, &format!("COPY (SELECT * FROM sales ORDER BY id) TO '{file}' OPTIONS ('format.max_row_group_size' 1000)")).await;
    run(
        &ctx,
        &format!("CREATE EXTERNAL TABLE sorted STORED AS PARQUET LOCATION '{file}'"),
    )
    .await;
    let (probe, build) = (
        "SELECT id FROM sorted WHERE qty < 9",
        "SELECT id FROM shops WHERE area = 1",
    );
    let pruned = format!("SELECT p.id FROM ({probe}) p JOIN ({build}) b ON p.id = b.id");
    prepare(&warper, &ctx, &pruned).await;
    run(&ctx, &pruned).await;
    run(&ctx, &format!("{probe} LIMIT 3")).await;
    run(&ctx, &format!("{probe} ORDER BY id LIMIT 3")).await;
    let mut cancelled = warper_sql::sql(&ctx, probe)
        .await
        .unwrap()
        .execute_stream()
        .await
        .unwrap();
    cancelled.next().await.unwrap().unwrap();
    drop(cancelled);
    warper.settle().await.unwrap();

    for (sql, source) in [
        (&*pruned, Source::Observed),
        (build, Source::Observed),
        (probe, Source::Sketch),
    ] {
        assert_eq!(
            estimate(&warper, &ctx, sql).await.unwrap().source,
            source,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn tables_of_one_name_are_told_apart() {
    let warper = Warper::new();
    let sessions = [
        with_warper(&stock(), &warper),
        with_warper(&stock(), &warper),
    ];
    let sql = "SELECT * FROM t WHERE value > 0";
    for round in [1, 10] {
        for (ctx, rows) in sessions.iter().zip([round * 7, round * 30]) {
            run(
                ctx,
                &format!("CREATE OR REPLACE TABLE t AS SELECT * FROM generate_series(1, {rows})"),
            )
            .await;
            assert_eq!(estimate(&warper, ctx, sql).await, None);
            prepare(&warper, ctx, sql).await;
            assert_eq!(
                estimate(&warper, ctx, sql).await.unwrap().rows,
                f64::from(rows)
            );
        }
    }
    assert_eq!(
        text(&sessions[0], "SELECT name, rows FROM warper_tables()").await,
        "t|70"
    );
}

#[tokio::test]
async fn files_that_change_or_break_are_noticed_and_queries_go_on() {
    let (ctx, warper) = app().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.parquet").display().to_string();
    let write = async |rows: usize| {
        run(
            &ctx,
            &format!("COPY (SELECT * FROM generate_series(1, {rows})) TO '{file}'"),
        )
        .await
    };
    write(100).await;
    run(
        &ctx,
        &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"),
    )
    .await;
    let sql = "SELECT * FROM t WHERE value > 0";
    prepare(&warper, &ctx, sql).await;
    let sees = async |rows| {
        estimate(&warper, &ctx, sql)
            .await
            .is_some_and(|e| e.rows == rows)
    };
    assert!(sees(100.0).await);

    std::fs::write(&file, "half written").unwrap();
    assert!(
        warper
            .settle()
            .await
            .unwrap_err()
            .to_string()
            .starts_with("cannot read table t")
    );
    assert_eq!(
        text(
            &ctx,
            "SELECT count(*) FROM sales s JOIN shops h ON s.shop = h.id"
        )
        .await,
        "40000"
    );
    write(900).await;
    eventually("the new file", async || sees(900.0).await).await;
}

#[tokio::test]
#[ignore = "needs the reference data"]
async fn estimates_recover_by_themselves_after_later_reference_rows_arrive() {
    let travel = reference("data/travel");
    let warper = Warper::builder().cpu_share(1.0).build();
    let ctx = with_warper(&stock(), &warper);
    let mut inserts = Vec::new();
    for table in [
        "badges",
        "comments",
        "postlinks",
        "posts",
        "tags",
        "users",
        "votes",
    ] {
        let file = travel
            .join(format!("{table}.parquet"))
            .canonicalize()
            .unwrap();
        run(
            &ctx,
            &format!(
                "CREATE EXTERNAL TABLE all_{table} STORED AS PARQUET LOCATION '{}'",
                file.display()
            ),
        )
        .await;
        let early = match table {
            "tags" => "true",
            "badges" => "date < '2015-01-01'",
            _ => "creationdate < '2015-01-01'",
        };
        run(
            &ctx,
            &format!("CREATE TABLE {table} AS SELECT * FROM all_{table} WHERE {early}"),
        )
        .await;
        inserts.push(format!(
            "INSERT INTO {table} SELECT * FROM all_{table} WHERE ({early}) IS NOT TRUE"
        ));
    }
    let mut workload = Vec::new();
    for (sql, rows) in labelled(travel.join("queries.sql"))
        .into_iter()
        .filter(|(_, rows)| *rows < 2e6)
    {
        run(&ctx, &sql).await;
        workload.push((counted(&ctx, &sql).await, rows));
    }
    let median_error = || {
        let error = |(plan, rows): &(_, f64)| {
            warper
                .estimate(&ctx.state(), plan)
                .unwrap()
                .map_or(1e9, |e| q_error(e.rows, *rows, 1.0))
        };
        let mut errors: Vec<_> = workload.iter().map(error).collect();
        errors.sort_by(f64::total_cmp);
        errors[errors.len() / 2]
    };
    eventually("sketches of the early rows", async || {
        (2.0..1e3).contains(&median_error())
    })
    .await;
    for insert in inserts {
        run(&ctx, &insert).await;
    }
    eventually("estimates of all rows", async || median_error() < 1.15).await;
}

#[tokio::test]
async fn two_aliases_of_a_table_do_not_share_a_count_when_they_change_places() {
    let (ctx, warper) = app().await;
    let [one, other] = ["a.item = b.id", "b.item = a.id"]
        .map(|on| format!("SELECT 1 FROM sales a JOIN sales b ON {on} AND a.id < b.id"));
    run(&ctx, &one).await;
    warper.settle().await.unwrap();
    let source = async |sql| estimate(&warper, &ctx, sql).await.unwrap().source;
    assert_eq!(source(&one).await, Source::Observed);
    assert_ne!(source(&other).await, Source::Observed);
}

#[tokio::test]
async fn filters_that_no_sketch_can_try_are_learned_for_new_literals() {
    let (ctx, warper) = app().await;
    let same = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    ctx.register_udf(create_udf(
        "own",
        vec![Int64],
        Int64,
        Volatility::Stable,
        same,
    ));
    for shape in [
        "SELECT id FROM sales WHERE qty < 5 AND own(id) < ?",
        "SELECT id / 40 FROM sales GROUP BY 1 HAVING max(id) < ?",
    ] {
        let with = |literal: usize| shape.replace('?', &literal.to_string());
        prepare(&warper, &ctx, &with(1)).await;
        for step in 1..=40 {
            run(&ctx, &with(step * 17 % 41 * 1000)).await;
        }
        warper.settle().await.unwrap();
        let [few, most] = [4500, 35_500].map(with);
        let [few, most] = [&few, &most].map(|sql| estimate(&warper, &ctx, sql));
        let ratio = most.await.unwrap().rows / few.await.unwrap().rows;
        assert!(q_error(ratio, 35.5 / 4.5, 1.0) < 1.5, "{shape}: {ratio}");
    }
}
