//! What `warper_statements()` shows.

use datafusion_warper::Warper;

use crate::shop::{app, limited, prepare, shop, text};
use crate::workload::{run, with_warper};

#[tokio::test]
async fn statements_that_differ_in_literals_share_a_row_without_them() {
    let (ctx, warper) = app().await;
    let sql = |name: &str, list: &str| {
        format!(
            "SELECT sum(qty + 4711) FROM sales s JOIN items i ON i.id = s.item \
             WHERE name <> '{name}' AND shop IN ({list})"
        )
    };
    prepare(&warper, &ctx, &sql("secret", "1")).await;
    run(&ctx, &sql("secret", "31, 32, 33, 34")).await;
    run(&ctx, &sql("other secret", "35, 36, 37, 38, 39")).await;

    let row = "SELECT runs, total_s > planning_s, planning_s > 0, worst_q_error < 2, switches, fallbacks, spills \
        FROM warper_statements() WHERE statement LIKE '%JOIN%'";
    assert_eq!(text(&ctx, row).await, "2|true|true|true|0|0|0");
    let shown = text(&ctx, "SELECT statement FROM warper_statements()").await;
    assert!(
        shown.contains("FROM sales") && shown.contains("name != ?"),
        "{shown}"
    );
    for literal in ["secret", "4711", "31"] {
        assert!(!shown.contains(literal), "{shown}");
    }
}

#[tokio::test]
async fn statements_that_differ_in_more_than_literals_have_their_own_rows() {
    let (ctx, _warper) = app().await;
    let ends = [
        "ORDER BY qty",
        "ORDER BY qty DESC",
        "WHERE CAST(qty AS FLOAT) / 2 > id",
        "WHERE CAST(qty AS DOUBLE) / 2 > id",
    ];
    for end in ends {
        run(&ctx, &format!("SELECT id FROM sales {end}")).await;
    }
    let count = "SELECT count(*) FROM warper_statements()";
    assert_eq!(text(&ctx, count).await, ends.len().to_string());
}

#[tokio::test]
async fn a_session_sees_only_the_statements_on_its_own_tables() {
    let warper = Warper::new();
    let (mine, theirs) = (shop().await, shop().await);
    let (mine, theirs) = (with_warper(&mine, &warper), with_warper(&theirs, &warper));
    run(&theirs, "SELECT max(qty) FROM sales").await;
    let count = "SELECT count(*) FROM warper_statements()";
    assert_eq!(text(&theirs, count).await, "1");
    assert_eq!(text(&mine, count).await, "0");
}

#[tokio::test]
async fn spills_are_counted_with_a_join_and_without() {
    let stock = shop().await;
    let rows = "SELECT value * 977 AS id, value AS n FROM range(1000000)";
    run(&stock, &format!("CREATE TABLE big AS {rows}")).await;
    let ctx = with_warper(&limited(&stock, 16 << 20), &Warper::new());
    run(
        &ctx,
        "SELECT sum(a.n + b.n) FROM big a JOIN big b ON a.id = b.id",
    )
    .await;
    run(
        &ctx,
        "SELECT max(n) FROM (SELECT sum(n) AS n FROM big GROUP BY id)",
    )
    .await;
    let spilled = "SELECT count(*) FROM warper_statements() WHERE spills > 0";
    assert_eq!(text(&ctx, spilled).await, "2");
}
