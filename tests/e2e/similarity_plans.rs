//! Vector queries that are too large for stock DataFusion to check, or whose checks are not of a
//! plan's text. The others are in `tests/plans/vectors.test`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Float32Type;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{JoinAlgorithm, JoinChoice, Warper, WarperSessionExt, plan_choices};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use warper_core::q_error;
use warper_sim::{Experiment, Simulator};

use crate::operators::{rows_of, sorted_rows, spilled_bytes};
use crate::shop::{believing, text};
use crate::workload::{run, stock, with_warper};

const ITEMS: i64 = 20_000;
const SALES: i64 = 100_000;

/// The distance to the first cluster's centre. That cluster's points are within 2 of it, and all
/// others within 1,000.
const NEAR: &str = "array_distance(i.v, [0.0, 0.0, 0.0, 0.0])";

struct Shop {
    warper: Warper,
    context: SessionContext,
}

impl Shop {
    /// Items in 100 clusters on a grid, their sales, and 50 stores.
    fn open(pool: Option<usize>) -> Self {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = pool {
            runtime = runtime.with_memory_limit(bytes, 1.0);
        }
        let warper = Warper::new();
        let config = SessionConfig::new().with_target_partitions(2);
        let state = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(runtime.build_arc().unwrap())
            .with_warper(warper.clone());
        let context = SessionContext::new_with_state(state.build());

        let mut rng = StdRng::seed_from_u64(1);
        let vectors = (0..ITEMS).map(|id| {
            let centre = [id % 10, id / 10 % 10, 0, 0];
            Some(centre.map(|at| Some(20.0 * at as f32 + rng.random_range(-1.0..1.0))))
        });
        let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 4);
        let ints = |rows, of: fn(i64) -> i64| {
            Arc::new(Int64Array::from_iter_values((0..rows).map(of))) as ArrayRef
        };
        for (name, columns) in [
            (
                "items",
                [("id", ints(ITEMS, |id| id)), ("v", Arc::new(vectors))],
            ),
            (
                "sales",
                [
                    ("item", ints(SALES, |row| row * 7 % ITEMS)),
                    ("store", ints(SALES, |row| row / 3 % 50)),
                ],
            ),
            (
                "stores",
                [
                    ("number", ints(50, |row| row)),
                    ("region", ints(50, |row| row % 10)),
                ],
            ),
        ] {
            context
                .register_batch(name, RecordBatch::try_from_iter(columns).unwrap())
                .unwrap();
        }
        Self { warper, context }
    }

    async fn prepared(&self, sql: &str) -> LogicalPlan {
        let query = warper_sql::sql(&self.context, sql).await.unwrap();
        let plan = query.into_optimized_plan().unwrap();
        self.warper
            .prepare(&self.context.state(), std::slice::from_ref(&plan))
            .await
            .unwrap();
        plan
    }

    async fn choices(&self, sql: &str) -> Vec<JoinChoice> {
        let plan = self.prepared(sql).await;
        plan_choices(
            &self
                .context
                .state()
                .create_physical_plan(&plan)
                .await
                .unwrap(),
        )
    }

    async fn count(&self, from: &str) -> f64 {
        rows_of(&self.context, &format!("SELECT count(*) FROM {from}")).await[0]
            .parse()
            .unwrap()
    }

    async fn stock_rows(&self, sql: &str) -> Vec<String> {
        rows_of(&self.context, "SET warper.enabled = false").await;
        let rows = rows_of(&self.context, sql).await;
        rows_of(&self.context, "SET warper.enabled = true").await;
        rows
    }
}

#[tokio::test]
async fn a_distance_join_moves_to_where_it_tests_fewer_pairs() {
    let shop = Shop::open(None);
    let sql = "SELECT count(*) FROM items a JOIN items b ON array_distance(a.v, b.v) <= 0.3 \
        JOIN stores ON a.id = number";
    let algorithms = Vec::from_iter(
        shop.choices(sql)
            .await
            .iter()
            .map(|choice| choice.algorithm),
    );
    assert_eq!(
        algorithms,
        [
            JoinAlgorithm::BroadcastHash,
            JoinAlgorithm::BlockedSimilarity
        ]
    );
}

#[tokio::test]
async fn a_join_starts_on_disk_only_if_its_build_side_would_not_fit() {
    let shop = Shop::open(Some(200_000));
    for (threshold, on_disk) in [(1.0, false), (1000.0, true)] {
        let sql = format!(
            "SELECT sum(i.id + store) FROM items i JOIN sales ON i.id = item WHERE {NEAR} <= {threshold}"
        );
        let plan = shop
            .context
            .state()
            .create_physical_plan(&shop.prepared(&sql).await)
            .await
            .unwrap();
        assert_eq!(plan_choices(&plan)[0].spill_partitions.is_some(), on_disk);
        let rows = sorted_rows(
            &collect(plan.clone(), shop.context.task_ctx())
                .await
                .unwrap(),
        );
        assert_eq!(
            spilled_bytes(plan.as_ref(), "SpillingJoinExec") > 0,
            on_disk
        );
        assert_eq!(rows, Shop::open(None).stock_rows(&sql).await);
    }
}

#[tokio::test]
async fn a_distance_join_prunes_only_when_most_clusters_are_out_of_reach() {
    let shop = Shop::open(None);
    let sql = |threshold, rows| {
        format!(
            "SELECT count(*) FROM items a JOIN items b ON array_distance(a.v, b.v) <= {threshold} \
         WHERE a.id < {rows} AND b.id < {rows}"
        )
    };
    for (threshold, rows, algorithm) in [
        (0.3, ITEMS, JoinAlgorithm::PrunedSimilarity),
        (500.0, ITEMS, JoinAlgorithm::BlockedSimilarity),
        (0.3, 3, JoinAlgorithm::NestedLoop),
    ] {
        assert_eq!(
            shop.choices(&sql(threshold, rows)).await[0].algorithm,
            algorithm
        );
    }
    let small = sql(1.0, 500);
    assert_eq!(
        rows_of(&shop.context, &small).await,
        shop.stock_rows(&small).await
    );
}

#[tokio::test]
async fn searches_and_joins_are_estimated_and_counted_as_the_data_changes() {
    let shop = Shop::open(None);
    let queries = [
        format!("items i WHERE 1.2 >= {NEAR}"),
        "items i WHERE manhattan_distance([20, 0, 0, 0], v) < 25 AND id < 9000".into(),
        "items a, items b WHERE array_distance(a.v, b.v) <= 0.8 AND a.id BETWEEN 100 AND 250"
            .into(),
    ];
    for _ in 0..2 {
        for from in &queries {
            let plan = shop.prepared(&format!("SELECT 1 FROM {from}")).await;
            let state = shop.context.state();
            let estimate = shop.warper.estimate(&state, &plan).unwrap().unwrap();
            let counted = shop.warper.count(&state, &[plan]).await.unwrap()[0].unwrap() as f64;
            assert_eq!(counted, shop.count(from).await);
            assert!(
                q_error(estimate.rows, counted, 1.0) < 2.0,
                "{from}: {estimate:?} for {counted}"
            );
        }
        rows_of(&shop.context, "INSERT INTO items SELECT * FROM items").await;
    }
}

#[test]
fn the_scenario_recovers_from_its_drifts() {
    let small = [
        "data.scale=0.04",
        "seeds=1",
        "settings=[]",
        "training_steps=300",
        "workload.train_queries=600",
        "workload.test_queries=100",
        "timeline.0.minutes=6",
        "timeline.1.minutes=6",
    ];
    let experiment = Experiment::load("similarity", &small.map(String::from)).unwrap();
    let report = Simulator::default().run(&experiment).unwrap();
    let last = |arm| {
        report.runs[0]
            .rows
            .iter()
            .rfind(|row| row.arm == arm)
            .unwrap()
            .gmq
    };
    assert!(last("warper") < last("static") && last("warper") < Some(1.5));
}

#[tokio::test]
async fn a_predicted_distance_lets_a_nearest_neighbour_join_prune() {
    let shop = Shop::open(None);
    rows_of(&shop.context, "SET warper.sketch_wait_ms = 0").await;
    let sql = "SELECT count(*), sum(n.id * (a.id % 7)) FROM items a, \
        LATERAL (SELECT id FROM items b WHERE b.id <> a.id ORDER BY array_distance(a.v, b.v), id LIMIT 3) n";
    let query = warper_sql::sql(&shop.context, sql).await.unwrap();
    let cold = query.create_physical_plan().await.unwrap();
    assert_eq!(
        plan_choices(&cold)[0].algorithm,
        JoinAlgorithm::BlockedSimilarity
    );
    let unpruned = sorted_rows(&collect(cold, shop.context.task_ctx()).await.unwrap());
    shop.warper.settle().await.unwrap();
    shop.choices(sql).await;
    assert_eq!(
        shop.choices(sql).await[0].algorithm,
        JoinAlgorithm::PrunedSimilarity
    );
    assert_eq!(rows_of(&shop.context, sql).await, unpruned);
}

#[tokio::test]
async fn a_lateral_search_computes_nothing_on_a_padded_row() {
    let ctx = with_warper(&stock(), &believing(|_| None));
    run(
        &ctx,
        "CREATE TABLE asked (id INT, v DOUBLE[]) AS VALUES (0, [0.0]), (9, [3.0])",
    )
    .await;
    run(
        &ctx,
        "CREATE TABLE known (id INT, v DOUBLE[]) AS VALUES (4, [1.0]), (6, [2.5])",
    )
    .await;
    let nearest = "array_distance(a.v, k.v)";
    for (select, order, found) in [
        ("12 / coalesce(k.id, 0)", nearest.to_owned(), 2),
        ("18 / a.id", nearest.to_owned(), 2),
        ("k.id", format!("{nearest}, 1 / coalesce(k.id, 0)"), 6),
    ] {
        let search =
            format!("SELECT {select} AS n FROM known k WHERE k.id < a.id ORDER BY {order} LIMIT 1");
        let sql = format!("SELECT a.id, n FROM asked a LEFT JOIN LATERAL ({search}) s ON true");
        assert_eq!(
            text(&ctx, &sql).await,
            format!("0|NULL\n9|{found}"),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn no_column_of_the_querys_clashes_with_one_that_a_rewrite_adds() {
    let ctx = with_warper(&stock(), &believing(|_| None));
    let taken = "7 AS __distance_1, 8 AS __distance_2, 9 AS __lateral_1_row, 5 AS __lateral_1_0";
    run(
        &ctx,
        &format!("CREATE TABLE t AS SELECT [value * 1.0] AS v, {taken} FROM range(2)"),
    )
    .await;
    let ranked = "SELECT __distance_1, rank() OVER (ORDER BY array_distance(v, [1.0])) FROM t";
    assert_eq!(text(&ctx, ranked).await, "7|1\n7|2");
    let search = "SELECT __lateral_1_row FROM t b ORDER BY array_distance(a.v, b.v) LIMIT 1";
    let joined = format!("SELECT a.__lateral_1_0, s.* FROM t a, LATERAL ({search}) s");
    assert_eq!(text(&ctx, &joined).await, "5|9\n5|9");
}
