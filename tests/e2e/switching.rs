//! A plan that outgrows its estimates is replaced as it runs. No test here reads the clock: without
//! a switch, the plans that they start would take hours.

use std::sync::Arc;

use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::SessionContext;
use datafusion_warper::simulation::ForcedSwitch;
use datafusion_warper::{Query, Warper};

use crate::operators::sorted_rows;
use crate::shop::{BAD_ORDER, Metered, Says, choices, eventually, limited, prepare, shop, text};
use crate::workload::{run, with_warper};

/// In its written order, this query makes a trillion pairs. The filter on one item leaves a
/// million.
const BLOW_UP: &str = "SELECT count(*) FROM big a JOIN big b ON a.k = b.k \
    JOIN items i ON i.id = b.id WHERE i.name = 'item 4'";
const ROWS: &str = "1000000";

async fn with_big(key: &str) -> SessionContext {
    let ctx = shop().await;
    let rows = format!("SELECT value AS id, {key} AS k FROM range(1000000)");
    run(&ctx, &format!("CREATE TABLE big AS {rows}")).await;
    ctx
}

/// Says that the joins of `big` with itself are tiny, and all others huge.
fn backwards(query: &Query) -> Option<f64> {
    let items = (query.relations.iter()).filter(|own| own.table.as_str() == "items");
    Some(if items.count() == 0 { 10.0 } else { 1e9 })
}

fn misled() -> Warper {
    let builder = Warper::builder().cpu_share(1.0);
    builder.estimator(Arc::new(Says(backwards))).build()
}

async fn switches(ctx: &SessionContext) -> String {
    text(ctx, "SELECT sum(switches) FROM warper_statements()").await
}

fn forcing(ctx: &SessionContext, after_rows: usize) -> SessionContext {
    let mut state = ctx.state();
    (state.config_mut()).set_extension(Arc::new(ForcedSwitch { after_rows }));
    SessionContext::new_with_state(state)
}

#[tokio::test]
async fn a_cold_start_gives_way_once_its_tables_are_sketched() {
    let ctx = with_warper(&with_big("value * 0").await, &Warper::new());
    assert_eq!(text(&ctx, BLOW_UP).await, ROWS);
    assert_eq!(switches(&ctx).await, "1");
}

#[tokio::test]
async fn a_wrong_model_misleads_only_the_first_run() {
    let (stock, warper) = (with_big("value * 0").await, misled());
    let ctx = with_warper(&stock, &warper);
    prepare(&warper, &ctx, BLOW_UP).await;
    for _ in 0..3 {
        assert_eq!(text(&ctx, BLOW_UP).await, ROWS);
    }
    assert_eq!(switches(&ctx).await, "1");
}

#[tokio::test]
async fn a_table_that_may_be_read_twice_needs_no_sketch() {
    let stock = with_big("value * 0").await;
    let warper = Warper::builder().sketches(false).build();
    let plan = text(
        &with_warper(&stock, &warper),
        &format!("EXPLAIN ANALYZE {BLOW_UP}"),
    )
    .await;
    assert!(
        plan.contains("FallbackExec: switched=[its joins outgrew"),
        "{plan}"
    );
}

#[tokio::test]
async fn data_that_changed_a_moment_ago_is_met_by_a_switch() {
    let stock = with_big("value").await;
    // The clock is manual, so the sketches do not follow the insert.
    let warper = Warper::builder().manual_clock().build();
    let ctx = with_warper(&stock, &warper);
    let sql = "SELECT count(*) FROM big a JOIN big b ON a.k = b.k JOIN sales s ON s.item = b.id \
        WHERE a.id >= 999000 AND b.k < 1000 AND s.id < 30000";
    prepare(&warper, &ctx, sql).await;
    let skewed = "SELECT value, 7 FROM range(1000000, 1500000)";
    run(&ctx, &format!("INSERT INTO big {skewed}")).await;
    let sevens = text(
        &stock,
        "SELECT count(*) * 500000 FROM sales WHERE item = 7 AND id < 30000",
    );
    assert_eq!(text(&ctx, sql).await, sevens.await);
}

#[tokio::test]
async fn pairs_that_a_join_rejects_count_as_its_work() {
    let (stock, warper) = (with_big("value * 0").await, misled());
    let ctx = with_warper(&stock, &warper);
    let sql = BLOW_UP.replace("a.k = b.k", "a.k = b.k AND a.id + b.id = 10");
    prepare(&warper, &ctx, &sql).await;
    assert_eq!(text(&ctx, &sql).await, "1");
    assert_eq!(switches(&ctx).await, "1");
}

#[tokio::test]
async fn no_plan_is_replaced_if_that_is_off_or_a_table_may_be_a_queue() {
    let stock = shop().await;
    let expected = text(&stock, BAD_ORDER).await;
    let ctx = forcing(&with_warper(&stock, &Warper::new()), 0);
    let explain = format!("EXPLAIN ANALYZE {BAD_ORDER}");
    assert!(text(&ctx, &explain).await.contains("switched=["));

    run(&ctx, "SET warper.replan = false").await;
    assert!(!text(&ctx, &explain).await.contains("switched=["));

    run(&ctx, "SET warper.replan = true").await;
    let items = ctx.deregister_table("items").unwrap().unwrap();
    let queue = Arc::new(Metered(items, Arc::default()));
    ctx.register_table("items", Arc::clone(&queue) as _)
        .unwrap();
    assert_eq!(text(&ctx, BAD_ORDER).await, expected);
    assert_eq!(queue.1.load(std::sync::atomic::Ordering::SeqCst), 1);
}

#[tokio::test]
async fn a_replaced_plan_keeps_no_memory() {
    let shared = "WITH j AS MATERIALIZED (SELECT a.id, b.shop FROM sales a JOIN sales b ON a.id = b.id) \
        SELECT count(*) FROM j x JOIN j y ON x.id = y.id";
    for sql in [BAD_ORDER, shared] {
        let mut kept = Vec::new();
        for after_rows in [None, Some(20_000)] {
            let (stock, warper) = (limited(&shop().await, 1 << 30), Warper::new());
            let ctx = with_warper(&stock, &warper);
            let ctx = after_rows.map_or(ctx.clone(), |rows| forcing(&ctx, rows));
            run(&ctx, "SET datafusion.sql_parser.dialect = 'PostgreSQL'").await;
            // With these settings off, every plan is DataFusion's, so all hold the same memory.
            for name in [
                "join_order",
                "build_side",
                "join_type",
                "key_filters",
                "early_grouping",
                "spill",
            ] {
                run(&ctx, &format!("SET warper.{name} = false")).await;
            }
            let plan = warper_sql::sql(&ctx, sql).await.unwrap();
            let plan = plan.create_physical_plan().await.unwrap();
            collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();
            let shown = displayable(plan.as_ref()).indent(false).to_string();
            assert_eq!(shown.contains("switched=["), after_rows.is_some());
            let pool = Arc::clone(&ctx.runtime_env().memory_pool);
            let most = kept.first().copied().unwrap_or(usize::MAX);
            eventually("the memory come back", async || pool.reserved() <= most).await;
            kept.push(pool.reserved());
        }
    }
}

#[tokio::test]
async fn a_plan_that_is_reset_runs_again() {
    let stock = shop().await;
    let expected = text(&stock, BAD_ORDER).await;
    for after_rows in [usize::MAX, 100] {
        let ctx = forcing(&with_warper(&stock, &Warper::new()), after_rows);
        let plan = warper_sql::sql(&ctx, BAD_ORDER).await.unwrap();
        let mut plan = plan.create_physical_plan().await.unwrap();
        for _ in 0..3 {
            let rows = collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();
            assert_eq!(sorted_rows(&rows).join("\n"), expected);
            plan = reset_plan_states(plan).unwrap();
        }
    }
}

#[tokio::test]
async fn the_joins_of_a_recursive_query_are_watched_too() {
    let stock = shop().await;
    let sql = "WITH RECURSIVE chain AS (SELECT id FROM shops WHERE id = 1 UNION ALL \
        SELECT s.id FROM chain c JOIN shops s ON s.id = c.id + 1) SELECT sum(id) FROM chain";
    for after_rows in [usize::MAX, 10] {
        let ctx = forcing(&with_warper(&stock, &Warper::new()), after_rows);
        assert_eq!(text(&ctx, sql).await, text(&stock, sql).await);
        let plan = text(&ctx, &format!("EXPLAIN ANALYZE {sql}")).await;
        assert!(plan.contains("FallbackExec"), "{plan}");
        assert!(!plan.contains("fell_back"), "{plan}");
    }
}

#[tokio::test]
async fn a_small_join_is_still_planned_if_that_saves_other_work() {
    let (stock, warper) = (shop().await, Warper::builder().cpu_share(1.0).build());
    let rows = "SELECT value % 500 AS item, value AS n FROM range(600000)";
    run(&stock, &format!("CREATE TABLE visits AS {rows}")).await;
    let ctx = with_warper(&stock, &warper);
    let totals = "WITH t AS (SELECT item, sum(n) AS total FROM visits GROUP BY item)";
    for (query, sign) in [
        (
            "name, total FROM items JOIN t ON id = item WHERE name = 'item 4'",
            "IN keys(",
        ),
        (
            "max(a.total + b.total) FROM t a JOIN t b USING (item)",
            "shared=[",
        ),
    ] {
        let sql = format!("{totals} SELECT {query} ORDER BY 1");
        prepare(&warper, &ctx, &sql).await;
        for _ in 0..4 {
            assert_eq!(text(&ctx, &sql).await, text(&stock, &sql).await);
        }
        let plan = text(&ctx, &format!("EXPLAIN {sql}")).await;
        assert!(plan.contains(sign) && !plan.contains("kept="), "{plan}");
    }
}

#[tokio::test]
async fn a_cheap_shape_is_not_planned_but_a_costly_literal_still_switches() {
    let stock = shop().await;
    let rows = "SELECT value AS id, least(value, 100) AS k FROM range(60000)";
    run(&stock, &format!("CREATE TABLE tiny AS {rows}")).await;
    let warper = Warper::builder().cpu_share(1.0).build();
    let ctx = with_warper(&stock, &warper);
    let sql = |key: usize| {
        format!(
            "SELECT count(*) FROM tiny a JOIN tiny b ON a.k = b.k JOIN items i ON i.id = b.id \
             WHERE a.k = {key} AND i.kind = 4"
        )
    };
    prepare(&warper, &ctx, &sql(0)).await;
    for key in 0..5 {
        assert_eq!(text(&ctx, &sql(key)).await, text(&stock, &sql(key)).await);
    }
    assert_eq!(choices(&ctx, &sql(5)).await, choices(&stock, &sql(5)).await);
    let plan = text(&ctx, &format!("EXPLAIN {}", sql(6))).await;
    assert!(
        plan.contains("kept=[DataFusion's plan when it runs"),
        "{plan}"
    );
    assert!(plan.contains("source=sketch"), "{plan}");

    assert_eq!(text(&ctx, &sql(100)).await, (59_900 * 40).to_string());
    assert_eq!(switches(&ctx).await, "1");
}
