//! A sub-plan is computed once only where that is safe, bounded and cheaper.

use datafusion::prelude::SessionContext;
use datafusion_warper::Warper;

use crate::operators::{rows_in_order, sorted_rows};
use crate::own_plan::OwnPlan;
use crate::shop::{prepare, shop, text};
use crate::workload::{run, with_warper};

async fn planned(stock: &SessionContext, sql: &str) -> (SessionContext, OwnPlan) {
    let warper = Warper::builder().learning(false).build();
    let ctx = with_warper(stock, &warper);
    prepare(&warper, &ctx, sql).await;
    let plan = OwnPlan::of(&ctx, sql).await;
    (ctx, plan)
}

fn shared_scans(plan: &OwnPlan) -> usize {
    plan.text().matches("MaterializedCteScanExec").count()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_subquery_starts_a_shared_plan_that_waits_for_another() {
    let stock = shop().await;
    let slow = "SELECT count(DISTINCT value) / 100000 FROM range(500000)";
    let sql = format!(
        "WITH sold AS (SELECT area, sum(qty) AS n FROM sales JOIN shops ON shop = shops.id WHERE qty > ({slow}) GROUP BY area) \
        SELECT a.area, b.n FROM sold a JOIN sold b ON a.n >= b.n WHERE a.n > (SELECT min(n) FROM sold) ORDER BY 1, 2"
    );
    let (ctx, plan) = planned(&stock, &sql).await;
    let rows = plan.run(&ctx).await.unwrap();
    assert_eq!(sorted_rows(&rows).join("\n"), text(&stock, &sql).await);
    assert_eq!(shared_scans(&plan), 2, "{}", plan.text());
}

#[tokio::test]
async fn the_limit_of_one_use_does_not_cut_the_shared_groups() {
    let stock = shop().await;
    let sql = "WITH sold AS (SELECT item FROM sales GROUP BY item) \
        SELECT a.item FROM sold a JOIN sold b ON a.item + 400 = b.item ORDER BY a.item LIMIT 3";
    let (ctx, plan) = planned(&stock, sql).await;
    assert_eq!(shared_scans(&plan), 2, "{}", plan.text());
    let rows = plan.run(&ctx).await.unwrap();
    assert_eq!(sorted_rows(&rows).join("\n"), text(&stock, sql).await);
}

#[tokio::test]
async fn a_join_is_not_shared_under_limits_or_if_its_size_is_a_guess() {
    let stock = shop().await;
    run(
        &stock,
        "CREATE TABLE visits AS SELECT value AS id, value % 50 AS shop FROM range(400000)",
    )
    .await;
    for (filter, limit, scans) in [
        ("", "", 2),
        ("", "LIMIT 9", 0),
        ("WHERE v.id >= (SELECT min(id) FROM items)", "", 0),
    ] {
        let sql = format!(
            "WITH seen AS (SELECT v.id AS n FROM visits v JOIN shops s ON shop = s.id {filter}) \
            SELECT max(n) FROM ((SELECT n FROM seen {limit}) UNION ALL (SELECT -n FROM seen {limit}))"
        );
        let (_, plan) = planned(&stock, &sql).await;
        assert_eq!(shared_scans(&plan), scans, "{sql}\n{}", plan.text());
    }
}

#[tokio::test]
async fn plans_that_differ_only_in_a_time_zone_are_not_shared() {
    let stock = shop().await;
    let hours = |hour| {
        format!(
            "SELECT item, sum(h) AS h FROM (SELECT item, date_part('hour', CASE WHEN qty >= 0 \
            THEN TIMESTAMP '2020-01-01 0{hour}:00:00' AT TIME ZONE '+0{hour}:00' END) AS h FROM sales) GROUP BY item"
        )
    };
    for (other, scans) in [(2, 2), (5, 0)] {
        let (a, b) = (hours(2), hours(other));
        let sql = format!("SELECT sum(a.h - b.h) FROM ({a}) a JOIN ({b}) b USING (item)");
        let (ctx, plan) = planned(&stock, &sql).await;
        assert_eq!(shared_scans(&plan), scans, "{}", plan.text());
        assert_eq!(text(&ctx, &sql).await, text(&stock, &sql).await);
    }
}

#[tokio::test]
async fn a_sort_by_a_subquery_keeps_its_order() {
    let stock = shop().await;
    let sql = "WITH v AS (SELECT item, sum(s.id) AS total FROM sales s JOIN shops p ON shop = p.id GROUP BY item) \
        SELECT item FROM v ORDER BY total - (SELECT max(total) FROM v), item";
    let (ctx, _) = planned(&stock, sql).await;
    let (ours, theirs) = (run(&ctx, sql).await, run(&stock, sql).await);
    assert_eq!(rows_in_order(&ours), rows_in_order(&theirs));
}
