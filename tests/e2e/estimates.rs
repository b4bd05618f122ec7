//! Estimates and exact counts of real SQL.

use std::sync::Arc;

use datafusion::logical_expr::JoinType;
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_warper::{Estimate, Query, Warper};
use warper_core::q_error;

use crate::plans::{expect_parts, plans_folder};
use crate::shop::{Says, app, estimate, prepare, reference, shop};
use crate::workload::{counted, labelled, run, stock_on, with_warper};

#[tokio::test]
async fn data_frames_are_estimated_like_sql() {
    let (ctx, warper) = app().await;
    let items = ctx
        .table("items")
        .await
        .unwrap()
        .filter(col("kind").eq(lit(4)))
        .unwrap();
    let joined = ctx
        .table("sales")
        .await
        .unwrap()
        .join(items, JoinType::Inner, &["item"], &["id"], None)
        .unwrap();
    let plans = [joined.clone().into_optimized_plan().unwrap()];
    warper.prepare(&ctx.state(), &plans).await.unwrap();
    let estimate = warper.estimate(&ctx.state(), &plans[0]).unwrap().unwrap();
    assert!(q_error(estimate.rows, joined.count().await.unwrap() as f64, 1.0) < 1.3);
}

#[tokio::test]
async fn an_apps_model_of_one_table_carries_into_its_joins() {
    let only_items = |query: &Query| {
        matches!(&query.relations[..], [only] if only.table.as_str() == "items").then_some(5.0)
    };
    let warper = Warper::builder().estimator(Arc::new(Says(only_items)));
    let warper = warper.learning(false).build();
    let ctx = with_warper(&shop().await, &warper);
    let sql = "SELECT * FROM sales s JOIN items i ON s.item = i.id WHERE kind >= 0";
    prepare(&warper, &ctx, sql).await;
    let rows = estimate(&warper, &ctx, sql).await.unwrap().rows;
    // Each of 40,000 sales has one of 500 items, of which the model says 5 pass.
    assert!(q_error(rows, 400.0, 1.0) < 1.2, "{rows}");
}

const KINDS_OF_SQL: &[&str] = &[
    "SELECT * FROM sales WHERE qty IN (1, 2) OR NOT shop < 45",
    "SELECT * FROM sales WHERE qty > shop AND abs(item - 200) < 100",
    "SELECT * FROM sales s JOIN items i ON s.item = i.id WHERE name LIKE '%1%'",
    "SELECT * FROM items a JOIN items b ON a.name = b.name WHERE a.kind < 3",
    "SELECT * FROM sales a JOIN sales b ON a.item = b.item AND a.shop = b.shop WHERE a.qty = 1",
    "SELECT * FROM sales s JOIN items i ON s.item = i.id AND s.qty > i.kind + 6",
    "SELECT * FROM sales s, items i, shops h WHERE s.item = i.id AND s.shop = h.id AND h.area = i.kind",
    "SELECT * FROM items i LEFT JOIN sales s ON s.item = i.id AND s.qty = 0",
    "SELECT * FROM items i WHERE EXISTS (SELECT 1 FROM sales s WHERE s.item = i.id)",
    "SELECT * FROM items i WHERE NOT EXISTS (SELECT 1 FROM sales s WHERE s.item = i.id)",
    "SELECT a.id FROM sales a JOIN items b ON a.item = b.id LEFT SEMI JOIN shops h ON h.id = a.item AND h.id = b.id AND area = 2",
    "SELECT shop, qty, count(*) FROM sales GROUP BY shop, qty",
    "SELECT DISTINCT item FROM sales WHERE qty = 3",
    "SELECT id FROM items UNION ALL SELECT id FROM sales WHERE qty = 3",
];

async fn beside_truth(warper: &Warper, ctx: &SessionContext, sql: &str) -> (Estimate, f64) {
    prepare(warper, ctx, sql).await;
    let estimate = estimate(warper, ctx, sql).await.unwrap();
    let rows: usize = run(ctx, sql).await.iter().map(|b| b.num_rows()).sum();
    (estimate, rows as f64)
}

#[tokio::test]
async fn many_kinds_of_sql_are_estimated_within_a_factor_of_two() {
    let (ctx, warper) = app().await;
    for sql in KINDS_OF_SQL {
        let (estimate, rows) = beside_truth(&warper, &ctx, sql).await;
        assert!(
            q_error(estimate.rows, rows, 1.0) <= 2.0,
            "{sql}: {estimate:?} for {rows}"
        );
    }
}

/// A change in accuracy shows as a diff of the file. The sample is a tenth of `sales`.
#[tokio::test]
async fn plans_are_given_the_estimates_in_the_table() {
    let warper = Warper::builder().learning(false).sample_rows(4000).build();
    let ctx = with_warper(&shop().await, &warper);
    let mut lines = vec!["estimate       5%      95%     true  q-error  query".to_owned()];
    for sql in KINDS_OF_SQL {
        let (estimate, rows) = beside_truth(&warper, &ctx, sql).await;
        let counts = [estimate.rows, estimate.low, estimate.high, rows];
        let counts = counts.map(|count| format!("{count:8.0}")).join(" ");
        let error = q_error(estimate.rows, rows, 1.0);
        lines.push(format!("{counts} {error:8.2}  {sql}"));
    }
    expect_parts(&plans_folder().join("estimates.txt"), &lines, "\n");
}

#[tokio::test]
#[ignore = "needs the reference data"]
async fn counts_of_the_reference_subplans_are_exact() {
    let travel = reference("data/travel");
    let (ctx, mut plans) = (stock_on(&travel).await, Vec::new());
    let (queries, expected): (Vec<_>, Vec<_>) = labelled(travel.join("subplans.sql"))
        .into_iter()
        .map(|(sql, rows)| (sql, Some(rows as u64)))
        .unzip();
    for sql in &queries {
        plans.push(counted(&ctx, sql).await);
    }
    assert_eq!(
        Warper::new().count(&ctx.state(), &plans).await.unwrap(),
        expected
    );
}
