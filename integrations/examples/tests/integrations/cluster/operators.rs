use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::displayable;
use datafusion_distributed::NetworkBoundaryExt;
use warper_examples::coordinator::measured;

use super::{Workers, blind, eager, shop};
use crate::beliefs::believing;
use crate::rows::sorted_rows;
use crate::support::{Plan, run, text};

/// How many tasks ran the first node called `name`.
fn tasks_of(plan: &Plan, name: &str) -> usize {
    let (mut tasks, mut found) = (1, None);
    let visited = plan.apply(|node| {
        if let Some(boundary) = node.as_network_boundary()
            && node.exists(|below| Ok(below.name() == name))?
        {
            tasks = boundary.input_stage().task_count();
        }
        found = (node.name() == name).then_some(tasks);
        Ok(found.map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
    });
    visited.unwrap();
    found.unwrap_or_else(|| panic!("no {name} in\n{}", displayable(plan.as_ref()).indent(false)))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn joins_spill_on_the_workers() {
    let ((local, _folder), workers) = (shop().await, Workers::start(Some(1 << 20)));
    // Each build side is thought to be tiny, and is broadcast if its join allows.
    let ctx = workers.session(&local, Some(&believing(|_| Some(10.0))));
    for kind in ["", "LEFT", "RIGHT", "FULL"] {
        let wide = "(SELECT id, price, repeat('x', 60) || id AS note FROM sales)";
        let sql =
            format!("SELECT a.note, b.note FROM {wide} a {kind} JOIN {wide} b ON a.id = b.id + 5");
        let (rows, plan) = run(&ctx, &sql).await;
        assert!(
            sorted_rows(&rows) == sorted_rows(&run(&local, &sql).await.0),
            "{sql}"
        );
        assert_eq!(tasks_of(&plan, "SpillingJoinExec"), 3);
        let spilled = measured(&plan, "spilled_bytes", |node| {
            node.name() == "SpillingJoinExec"
        });
        assert!(spilled.await > Some(0), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn our_operators_run_in_all_tasks_or_explain_why_not() {
    let ((local, _folder), workers) = (shop().await, Workers::start(None));
    let ctx = workers.session(&local, Some(&blind()));
    // DataFusion keeps a table of under a batch in one partition.
    run(&ctx, "SET datafusion.execution.batch_size = 64").await;
    let near = |kind| {
        format!(
            "SELECT a.id, b.id FROM points a {kind} JOIN points b ON array_distance(a.v, b.v) < 1.5 AND a.id < b.id"
        )
    };
    let ranks = "SELECT a.id a, b.id b, rank() OVER (PARTITION BY a.id ORDER BY array_distance(a.v, b.v)) r \
        FROM points a, points b";
    let between =
        "SELECT a.id, b.id FROM items a LEFT JOIN items b ON b.id > a.id AND b.id < a.id + 3";
    let not_in =
        "SELECT id FROM items WHERE nullif(id, 1) NOT IN (SELECT nullif(item, -1) + 9 FROM sales)";
    let nearest = "SELECT id FROM points ORDER BY array_distance(v, [1.0, 2.0]), id LIMIT 5";
    for (sql, operator, tasks) in [
        (near(""), "SimilarityJoinExec", 3),
        (near("LEFT"), "SimilarityJoinExec", 3),
        (near("FULL"), "SimilarityJoinExec", 1),
        (
            format!("SELECT a, b FROM ({ranks}) WHERE r <= 3"),
            "SimilarityJoinExec",
            3,
        ),
        (between.into(), "RangeJoinExec", 3),
        (not_in.into(), "HashJoinExec", 1),
        (nearest.into(), "NearestRowsExec", 3),
    ] {
        let (rows, plan) = run(&ctx, &sql).await;
        assert!(
            sorted_rows(&rows) == sorted_rows(&run(&local, &sql).await.0),
            "{sql}"
        );
        assert_eq!(
            tasks_of(&plan, operator),
            tasks,
            "{}",
            displayable(plan.as_ref()).indent(false)
        );
        let explained = text(&ctx, &format!("EXPLAIN {sql}")).await;
        assert_eq!(
            explained.contains("tasks=[one: "),
            tasks == 1,
            "{explained}"
        );
        assert!(explained.contains(operator), "{explained}");
    }
    let analyzed = text(&ctx, &format!("EXPLAIN ANALYZE {}", near(""))).await;
    assert!(
        analyzed.contains("Stage 1") && analyzed.contains("SimilarityJoinExec"),
        "{analyzed}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_join_can_be_written_to_a_file() {
    let ((local, folder), workers) = (shop().await, Workers::start(Some(64 << 20)));
    let ctx = workers.session(&local, Some(&eager()));
    let path = folder.path().join("out.parquet");
    let join = "SELECT price, name FROM sales JOIN items ON item = items.id WHERE kind = 3";
    assert_eq!(
        text(&ctx, &format!("COPY ({join}) TO '{}'", path.display())).await,
        "4000"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_broadcasts_nothing_on_the_word_of_an_estimate() {
    let ((local, folder), workers) = (shop().await, Workers::start(Some(4 << 20)));
    // The filter is thought to pass ten rows, and passes nearly all.
    let warper = believing(|query| match &query.relations[..] {
        [only] if only.filters.is_empty() => Some(1e7),
        _ => Some(10.0),
    });
    let ctx = workers.session(&local, Some(&warper));
    let wide = "(SELECT id, price, repeat('x', 200) || id AS note FROM sales)";
    let join = format!(
        "SELECT a.note, b.price FROM {wide} a JOIN sales b ON a.id = b.id WHERE a.price >= 1"
    );
    let is_broadcast = |plan: &Plan| {
        plan.exists(|node| Ok(node.name() == "BroadcastExec"))
            .unwrap()
    };
    let query = ctx.sql(&join).await.unwrap().create_physical_plan().await;
    let query = query.unwrap();
    assert!(
        is_broadcast(&query),
        "{}",
        displayable(query.as_ref()).indent(false)
    );

    let path = folder.path().join("out.csv");
    let (rows, plan) = run(&ctx, &format!("COPY ({join}) TO '{}'", path.display())).await;
    assert_eq!(sorted_rows(&rows), ["39960"]);
    assert!(
        !is_broadcast(&plan),
        "{}",
        displayable(plan.as_ref()).indent(false)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rollup_of_a_constant_key_keeps_its_groups_and_their_order() {
    let ((local, _folder), workers) = (shop().await, Workers::start(None));
    let ctx = workers.session(&local, Some(&blind()));
    run(&ctx, "SET datafusion.execution.batch_size = 64").await;
    let sql = "SELECT kind IS NULL, n FROM \
        (SELECT kind, count(*) n FROM items WHERE kind = 3 GROUP BY ROLLUP (kind) ORDER BY kind";
    for (nulls, expected) in [
        ("FIRST", "true|50\nfalse|50"),
        ("LAST", "false|50\ntrue|50"),
    ] {
        let sql = format!("{sql} NULLS {nulls} LIMIT 9)");
        assert_eq!(text(&ctx, &sql).await, expected, "{sql}");
    }
}
