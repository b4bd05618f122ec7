//! What decisions do to a running query. The decisions themselves are text tests, in `tests/plans`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::common::exec_err;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::SessionContext;
use datafusion_warper::{Decision, JoinAlgorithm, Query, Warper};

use crate::operators::spilled_bytes;
use crate::shop::{BAD_ORDER, Says, believing, choices, limited, prepare, shop, text};
use crate::workload::{run, with_warper};

const JOIN: &str = "SELECT count(*), sum(qty) FROM sales s JOIN items i ON s.item = i.id WHERE qty < 9 AND kind < 9";

fn sized(sales: f64, items: f64) -> impl Fn(&Query) -> Option<f64> + Send + Sync {
    move |query| match &query.relations[..] {
        [only] if only.table.as_str() == "sales" => Some(sales),
        [_] => Some(items),
        _ => None,
    }
}

#[tokio::test]
async fn estimates_reach_datafusions_statistics_as_inexact_rows() {
    let state = with_warper(&shop().await, &believing(sized(4321.0, 1.0)));
    run(&state, "SET datafusion.explain.show_statistics = true").await;
    let plan = text(&state, "EXPLAIN SELECT id FROM sales WHERE qty < 9").await;
    assert!(
        plan.contains("source=model, statistics=[Rows=Inexact(4321), Bytes=Inexact(34568)"),
        "{plan}"
    );
}

#[tokio::test]
async fn the_probe_side_of_a_join_that_multiplies_rows_is_dealt_to_all_partitions() {
    let stock = shop().await;
    for (output, dealt) in [(100.0, false), (1e8, true)] {
        let rows = move |query: &Query| {
            Some(if query.relations.len() > 1 {
                output
            } else {
                100.0
            })
        };
        let ctx = with_warper(&stock, &believing(rows));
        let plan = text(&ctx, &format!("EXPLAIN {JOIN}")).await;
        assert_eq!(
            plan.contains("RoundRobinBatch(2), input_partitions=2"),
            dealt,
            "{plan}"
        );
        assert_eq!(text(&ctx, JOIN).await, text(&stock, JOIN).await);
    }
}

#[tokio::test]
async fn a_join_starts_on_disk_if_it_may_not_fit_and_finishes_if_it_wrongly_does_not() {
    let unlimited = shop().await;
    run(&unlimited, "CREATE TABLE big AS SELECT value * 977 AS id, value % 3 AS tag FROM generate_series(1, 300000)").await;
    let sql = "SELECT count(*), sum(a.tag + b.tag) FROM big a JOIN big b ON a.id = b.id WHERE a.tag < 5 AND b.tag < 6";
    let (expected, stock) = (text(&unlimited, sql).await, limited(&unlimited, 4 << 20));
    assert!(
        warper_sql::sql(&stock, sql)
            .await
            .unwrap()
            .collect()
            .await
            .is_err()
    );

    for (rows, from_start) in [(10.0, false), (3e5, true)] {
        let ctx = with_warper(&stock, &believing(sized(rows, rows)));
        assert_eq!(
            choices(&ctx, sql).await[0].spill_partitions.is_some(),
            from_start
        );
        let plan = warper_sql::sql(&ctx, sql)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        let result = collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();
        assert_eq!(crate::operators::sorted_rows(&result).join("\n"), expected);
        assert!(spilled_bytes(plan.as_ref(), "SpillingJoinExec") > 0);
    }
}

#[tokio::test]
async fn a_model_for_one_decision_leaves_the_others_alone() {
    let stock = shop().await;
    let builder = Warper::builder().learning(false).sketches(false);
    let builder = builder.estimator(Arc::new(Says(sized(10.0, 100.0))));
    let warper = builder
        .estimator_for(Decision::JoinType, Arc::new(Says(sized(2e7, 1e7))))
        .build();
    let join = choices(&with_warper(&stock, &warper), JOIN).await.remove(0);
    assert_eq!(
        (join.algorithm, &*join.build_keys[0]),
        (JoinAlgorithm::PartitionedHash, "item")
    );
}

#[tokio::test]
async fn absurd_estimates_and_panics_change_no_result() {
    let stock = shop().await;
    let queries = [
        JOIN,
        BAD_ORDER,
        "SELECT count(DISTINCT shop), min(id), max(qty) FROM sales WHERE qty > 9",
        "SELECT s.id FROM sales s LEFT JOIN items i ON s.item = i.id AND kind = 3 WHERE qty = 1 ORDER BY 1 LIMIT 5",
    ];
    for sql in queries {
        let expected = text(&stock, sql).await;
        for rows in [0.0, -1.0, f64::NAN, 1e18, f64::INFINITY] {
            let warper = believing(move |_| Some(rows));
            for pool in [stock.clone(), limited(&stock, 32 << 20)] {
                assert_eq!(
                    text(&with_warper(&pool, &warper), sql).await,
                    expected,
                    "{rows}: {sql}"
                );
            }
        }
        let panicking = believing(|_| std::panic::resume_unwind(Box::new("a broken model")));
        assert_eq!(text(&with_warper(&stock, &panicking), sql).await, expected);
    }
}

#[tokio::test]
async fn disabled_it_gives_stock_plans() {
    let (stock, warper) = (shop().await, Warper::new());
    let ctx = with_warper(&stock, &warper);
    prepare(&warper, &ctx, BAD_ORDER).await;
    let plan = async |ctx: &SessionContext| {
        let plan = warper_sql::sql(ctx, BAD_ORDER)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        displayable(plan.as_ref()).indent(true).to_string()
    };
    assert_ne!(plan(&ctx).await, plan(&stock).await);
    run(&ctx, "SET warper.enabled = false").await;
    assert_eq!(plan(&ctx).await, plan(&stock).await);
}

#[tokio::test]
async fn a_division_stays_above_the_join_that_guards_it() {
    let (stock, warper) = (shop().await, Warper::new());
    let ctx = with_warper(&stock, &warper);
    run(&ctx, "CREATE TABLE open AS SELECT s.id AS shop FROM shops s, generate_series(1, 200) WHERE area <> 0").await;
    let sql = "SELECT count(*) FROM open o JOIN shops s ON o.shop = s.id \
        JOIN items i ON i.id = s.id AND i.kind / s.area < 4 WHERE i.id < 7";
    prepare(&warper, &ctx, sql).await;
    assert_eq!(text(&ctx, sql).await, text(&stock, sql).await);
}

#[tokio::test]
async fn an_error_that_stock_skips_with_an_empty_build_side_stays_skipped() {
    let stock = shop().await;
    let refuses = Arc::new(|_: &[_]| exec_err!("the app's function fails"));
    let function = create_udf("picky", vec![Int64], Int64, Volatility::Immutable, refuses);
    stock.register_udf(function);
    let ctx = with_warper(&stock, &believing(sized(1.0, 1e6)));
    for failing in [
        "shop / qty",
        "sqrt(qty - 5)",
        "CAST(s.id AS DECIMAL(4, 1))",
        "length(substr('text', 1, qty - 5))",
        "picky(qty)",
    ] {
        let from = format!("FROM items i JOIN sales s ON s.item = i.id WHERE {failing} > 1");
        let alone = format!("SELECT {failing} FROM sales s");
        let alone = warper_sql::sql(&stock, &alone).await.unwrap();
        assert!(alone.collect().await.is_err(), "{failing}");
        let sql = format!("SELECT count(*) {from} AND kind > 99");
        assert_eq!(text(&ctx, &sql).await, text(&stock, &sql).await);
    }
}

#[tokio::test]
async fn an_error_that_stock_prunes_stays_pruned_under_a_memory_limit() {
    let (stock, folder) = (
        limited(&shop().await, 32 << 20),
        tempfile::tempdir().unwrap(),
    );
    let file = folder.path().join("t.parquet").display().to_string();
    let options = "OPTIONS ('format.max_row_group_size' 1000)";
    run(
        &stock,
        &format!("COPY (SELECT * FROM range(9000)) TO '{file}' {options}"),
    )
    .await;
    run(
        &stock,
        &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"),
    )
    .await;
    let sql =
        "SELECT count(*) FROM shops JOIN t ON id = value WHERE area = 1 AND sqrt(5000 - value) > 1";
    let ctx = with_warper(&stock, &believing(|_| Some(1e9)));
    assert_eq!(text(&ctx, sql).await, text(&stock, sql).await);
}

#[tokio::test]
async fn explain_gives_estimates_sources_and_reasons() {
    let (stock, warper) = (shop().await, Warper::new());
    let ctx = with_warper(&limited(&stock, 1 << 30), &warper);
    prepare(&warper, &ctx, JOIN).await;
    let plan = text(&ctx, &format!("EXPLAIN {JOIN}")).await;
    for part in [
        "estimate=450, range=450..450, source=sketch",
        "build=[450 rows",
        "cost=[broadcast hash",
        "starts=[in memory",
    ] {
        assert!(plan.contains(part), "{part} is not in {plan}");
    }
    let analyzed = text(&ctx, &format!("EXPLAIN ANALYZE {JOIN}")).await;
    assert!(
        analyzed.contains("source=sketch, metrics=[output_rows=450]"),
        "{analyzed}"
    );
}
