//! Nearest neighbours, every type of join, keys and searches all give stock's rows.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::catalog::MemTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::{
    ExecutionPlan, collect, displayable, replace_children_if_necessary,
};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{Warper, WarperSessionExt};
use proptest::prelude::*;
use tokio::time::timeout;
use warper_exec::{
    Nearest, SimilarityJoinExec, SimilarityOptions, Strategy as JoinStrategy, Wanted,
    distance_functions,
};

use super::{CONDITIONS, line, rows, table};
use crate::operators::{rows_of, seeded, sorted_rows, spilled_bytes};

type Plan = Arc<dyn ExecutionPlan>;

/// Each distance as an order with the nearest first, and with NULLs at either end.
const ORDERS: [&str; 10] = [
    "array_distance(a.v, b.v)",
    "array_distance(b.narrow, a.bytes) NULLS FIRST",
    "cosine_distance(a.v, b.v)",
    "1 - cosine_distance(a.narrow, b.narrow) DESC",
    "inner_product(a.v, b.narrow) DESC NULLS LAST",
    "manhattan_distance(a.v, b.v)",
    "angular_distance(a.narrow, b.v)",
    "hamming_distance(a.code, b.code)",
    "jaccard_distance(a.items, b.items)",
    "levenshtein(a.text, b.text)",
];

/// `{order}` stands for each of `ORDERS`.
const NEAREST: [&str; 7] = [
    "SELECT a.id, b.id FROM a, b QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY {order}, b.id) <= 3",
    "SELECT * FROM (SELECT a.id x, b.id y, rank() OVER (PARTITION BY b.id ORDER BY {order}) r \
     FROM a JOIN b ON a.id < b.id) WHERE r < 3",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON a.id > b.id + 5 \
     QUALIFY dense_rank() OVER (PARTITION BY a.id % 50 ORDER BY {order}) = 1",
    "SELECT a.id, b.id FROM a JOIN b ON array_distance(a.v, b.v) <= 2 \
     QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY {order}, b.id DESC) = 2",
    "SELECT DISTINCT ON (a.id) a.id, b.id FROM a JOIN b ON a.id <> b.id ORDER BY a.id, {order}, b.id",
    "SELECT a.id, b.id FROM a, b ORDER BY {order}, a.id, b.id LIMIT 7",
    "SELECT a.id, b.id FROM a JOIN b ON nullif(a.id % 3, 0) = nullif(b.id % 4, 0) \
     QUALIFY rank() OVER (PARTITION BY a.id ORDER BY {order}) <= 2",
];

/// `{near}` stands for each bound on a distance.
const JOINS: [&str; 8] = [
    "SELECT a.id, b.id FROM a LEFT JOIN b ON {near}",
    "SELECT a.id, b.text FROM a FULL JOIN b ON {near} AND a.id > b.id",
    "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE {near})",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.id < a.id AND {near})",
    "SELECT id FROM b WHERE id < 5 OR EXISTS (SELECT 1 FROM a WHERE {near})",
    "SELECT a.id, b.id FROM a JOIN b ON nullif(a.id % 3, 0) = nullif(b.id % 4, 0) AND {near}",
    "SELECT a.id, b.id FROM a RIGHT JOIN b ON left(a.text, 1) IS NOT DISTINCT FROM left(b.text, 1) AND {near}",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.id % 2 = a.id % 2 AND {near})",
];

/// A rule that turns every nested loop into a similarity join if it can, with no estimates
/// involved.
#[derive(Clone, Copy, Debug)]
struct Forced {
    options: SimilarityOptions,
    swap: bool,
}

impl Forced {
    fn rewrite(self, node: Plan, wanted: &Wanted) -> Result<Plan> {
        let below = wanted.of_inputs(node.as_ref());
        let inputs = node.children().into_iter();
        let inputs = inputs.map(|input| self.rewrite(input.clone(), &below));
        let inputs = inputs.collect::<Result<_>>()?;
        let mut node = replace_children_if_necessary(node, inputs)?;
        if let Some(CrossJoinExec { left, right, .. }) = node.downcast_ref() {
            let (left, right) = (left.clone(), right.clone());
            node = Arc::new(NestedLoopJoinExec::try_new(
                left,
                right,
                None,
                &JoinType::Inner,
                None,
            )?);
        }
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else {
            return Ok(node);
        };
        let sides = [JoinSide::Left, JoinSide::Right].into_iter();
        let mut nearest = sides
            .filter_map(|side| Nearest::of(join, wanted, side))
            .next();
        // This expected distance is too small for some metrics, and too large for others.
        (nearest.iter_mut()).for_each(|nearest| nearest.expected_distance = Some(1.0));
        if self.swap {
            (node, nearest) = (join.swap_inputs()?, nearest.map(Nearest::swapped));
        }
        let replace = |node: Plan| match node.downcast_ref() {
            Some(join) => SimilarityJoinExec::try_new_nearest(join, nearest, self.options)
                .map(|join| Transformed::yes(Arc::new(join) as Plan)),
            None => Ok(Transformed::no(node)),
        };
        node.transform_up(replace).data()
    }
}

impl PhysicalOptimizerRule for Forced {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        self.rewrite(plan, &Wanted::default())
    }

    fn name(&self) -> &str {
        "forced"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug)]
enum Engine {
    Stock,
    Warper,
    Forced(Forced),
}

fn engines() -> impl Iterator<Item = Engine> {
    let ways = [
        (JoinStrategy::Blocked, 1 << 24, false),
        (JoinStrategy::Blocked, 1 << 24, true),
        (JoinStrategy::Blocked, 1, false),
        (JoinStrategy::Pruned, 1, true),
        (JoinStrategy::Pruned, 1 << 24, true),
    ];
    let forced = ways.map(|(strategy, budget, swap)| {
        let options = SimilarityOptions { strategy, budget };
        Engine::Forced(Forced { options, swap })
    });
    [Engine::Warper].into_iter().chain(forced)
}

/// Each table has two partitions of several batches.
fn open(tables: &[RecordBatch; 2], engine: Engine) -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(500);
    let mut state = SessionStateBuilder::new_with_default_features().with_config(config);
    match engine {
        Engine::Stock => {}
        Engine::Warper => state = state.with_warper(Warper::new()),
        Engine::Forced(forced) => {
            let mut rules = PhysicalOptimizer::new().rules;
            let anchor = rules
                .iter()
                .position(|rule| rule.name() == "join_selection");
            rules.insert(anchor.unwrap() + 1, Arc::new(forced));
            state = state.with_physical_optimizer_rules(rules);
        }
    }
    let context = SessionContext::new_with_state(state.build());
    for function in distance_functions() {
        context.register_udf((*function).clone());
    }
    for (name, table) in ["a", "b"].into_iter().zip(tables) {
        let (rows, mut partitions) = (table.num_rows(), vec![Vec::new(); 2]);
        for (batch, first) in (0..rows).step_by(70).enumerate() {
            partitions[batch % 2].push(table.slice(first, 70.min(rows - first)));
        }
        let table = MemTable::try_new(table.schema(), partitions).unwrap();
        context.register_table(name, Arc::new(table)).unwrap();
    }
    context
}

struct Outcome {
    rows: Vec<String>,
    plan: Plan,
}

impl Outcome {
    async fn of(context: &SessionContext, sql: &str) -> Result<Self> {
        let plan = warper_sql::sql(context, sql)
            .await?
            .create_physical_plan()
            .await?;
        let rows = sorted_rows(&collect(plan.clone(), context.task_ctx()).await?);
        Ok(Self { rows, plan })
    }

    /// Whether the display of the plan that gave the result contains `text`.
    fn shows(&self, text: &str) -> bool {
        displayable(self.plan.as_ref())
            .indent(false)
            .to_string()
            .contains(text)
    }
}

fn awkward_tables() -> impl Strategy<Value = [RecordBatch; 2]> {
    let rows =
        prop::sample::select(vec![2, 3, 19]).prop_flat_map(|width| [rows(width), rows(width)]);
    rows.prop_map(|tables| tables.map(|rows| table(&rows[..rows.len() * 2 / 3])))
}

/// Checks that each engine gives stock's rows for each query. Unless a table is tiny, the plan must
/// also show `sign`.
fn agree(
    tables: &[RecordBatch; 2],
    engines: impl Iterator<Item = Engine>,
    queries: &[String],
    sign: &str,
) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stock = open(tables, Engine::Stock);
    let engines = Vec::from_iter(engines.map(|engine| (engine, open(tables, engine))));
    for sql in queries {
        let expected = runtime.block_on(Outcome::of(&stock, sql)).unwrap();
        for (engine, context) in &engines {
            // Only Warper's own rules replace a hash join, so skip the forced engines.
            if expected.shows("HashJoinExec") && !matches!(engine, Engine::Warper) {
                continue;
            }
            let found = runtime.block_on(Outcome::of(context, sql)).unwrap();
            let counts = (found.rows.len(), expected.rows.len());
            assert!(
                found.rows == expected.rows,
                "{sql} on {engine:?}: {counts:?}"
            );
            if tables.iter().all(|table| table.num_rows() > 40) {
                assert!(found.shows(sign), "{sql} on {engine:?}");
                let spills = matches!(engine, Engine::Forced(forced) if forced.options.budget == 1);
                assert_eq!(
                    spilled_bytes(found.plan.as_ref(), "SimilarityJoinExec") > 0,
                    spills
                );
            }
        }
    }
}

/// Fills `slot` in each of `shapes` with some of the `parts`. Over a few seeds, each shape gets
/// every part.
fn filled(shapes: &[&str], slot: &str, parts: &[&str], seed: usize) -> Vec<String> {
    let pairs = (0..3 * shapes.len()).map(|at| (shapes[at / 3], parts[(seed + at) % parts.len()]));
    pairs
        .map(|(shape, part)| shape.replace(slot, part))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(8) })]

    #[test]
    fn nearest_neighbours_are_stocks(tables in awkward_tables(), seed in 0..1000_usize) {
        let mut queries = filled(&NEAREST, "{order}", &ORDERS, seed);
        // These use distances that give no NaN, since with a NaN DataFusion's `min` of floats
        // depends on their order.
        queries.extend([
            "SELECT a.id, min(array_distance(a.bytes, b.bytes)) FROM a JOIN b ON a.id <> b.id GROUP BY 1",
            "SELECT b.id % 9, max(inner_product(a.bytes, b.bytes)) FROM a, b GROUP BY 1",
            "SELECT min(levenshtein(a.text, b.text)) FROM a JOIN b ON a.id > b.id",
        ].map(String::from));
        agree(&tables, engines(), &queries, "nearest=");
    }

    #[test]
    fn joins_of_every_type_are_stocks(tables in awkward_tables(), seed in 0..1000_usize) {
        agree(&tables, engines(), &filled(&JOINS, "{near}", &CONDITIONS, seed), "SimilarityJoinExec");
    }

    #[test]
    fn searches_are_stocks(tables in awkward_tables(), row in 0..40) {
        let from_point = |text: &str| {
            let columns = ["v", "narrow", "bytes", "code", "items", "text"].into_iter();
            columns.fold(text.replace("a.id < b.id", "b.id > 3"), |text, column| {
                text.replace(&format!("a.{column}"), &format!("(SELECT {column} FROM a WHERE id = {row})"))
            })
        };
        // DataFusion computes the distance of a `BETWEEN` apart from its filter.
        let bounds = CONDITIONS.iter().filter(|near| !near.contains("BETWEEN"));
        let filters = bounds.map(|near| format!("SELECT id FROM b WHERE ({}) IS NOT FALSE", from_point(near)));
        agree(&tables, [Engine::Warper].into_iter(), &Vec::from_iter(filters), "by_kernel");
        let sorts = ORDERS.map(|order| format!("SELECT id FROM b ORDER BY {}, id LIMIT 4 OFFSET 1", from_point(order)));
        agree(&tables, [Engine::Warper].into_iter(), &sorts, "NearestRowsExec");
    }

    #[test]
    fn a_lateral_search_is_its_ranked_form(tables in awkward_tables(), seed in 0..1000_usize) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (stock, ours) = (open(&tables, Engine::Stock), open(&tables, Engine::Warper));
        let order = ORDERS[seed % ORDERS.len()];
        let rank = format!("row_number() OVER (PARTITION BY a.id ORDER BY {order}, b.id)");
        for (lateral, ranked) in [
            (
                format!("SELECT a.id, n.id FROM a, LATERAL (SELECT id FROM b ORDER BY {order}, id LIMIT 3) n WHERE a.id % 2 = 0"),
                format!("SELECT a.id, b.id FROM a, b WHERE a.id % 2 = 0 QUALIFY {rank} <= 3"),
            ),
            (
                format!("SELECT a.id, n.id, seven FROM a LEFT JOIN LATERAL (SELECT b.id, 7 seven FROM b \
                    WHERE b.id < a.id AND b.id % 3 = a.id % 3 ORDER BY {order}, b.id LIMIT 2) n ON true"),
                format!("SELECT a.id, b.id, b.id * 0 + 7 FROM a LEFT JOIN b ON b.id < a.id AND b.id % 3 = a.id % 3 QUALIFY {rank} <= 2"),
            ),
            (
                format!("SELECT a.id, n.x FROM a JOIN LATERAL (SELECT id FROM b WHERE id > 2 \
                    ORDER BY {order}, id LIMIT 2 OFFSET 1) n(x) ON x > a.id AND x % 2 = 0"),
                format!("SELECT * FROM (SELECT a.id, b.id x FROM a, b WHERE b.id > 2 QUALIFY {rank} IN (2, 3)) WHERE x > id AND x % 2 = 0"),
            ),
        ] {
            let found = runtime.block_on(Outcome::of(&ours, &lateral)).unwrap();
            prop_assert!(found.rows == runtime.block_on(rows_of(&stock, &ranked)), "{lateral}");
            prop_assert!(found.shows("nearest=") || tables.iter().any(|t| t.num_rows() <= 40), "{lateral}");
        }
    }
}

#[tokio::test]
async fn equal_outer_rows_each_get_their_own_neighbours() {
    let twice = take_record_batch(&line(3), &UInt32Array::from(vec![2, 2])).unwrap();
    let context = open(&[twice, line(100)], Engine::Warper);
    let sql = "SELECT a.id, n.* FROM a, LATERAL \
        (SELECT id x, array_distance(a.v, v) d FROM b ORDER BY d, x LIMIT 2) n";
    assert_eq!(
        rows_of(&context, sql).await,
        ["2|1|1.0", "2|1|1.0", "2|2|0.0", "2|2|0.0"]
    );
}

#[tokio::test]
async fn unequal_lengths_fail_only_where_stock_measures_them() {
    let rows =
        Vec::from_iter((0..200).map(|id| Some(vec![Some(f64::from(id)); 2 + id as usize % 2])));
    let tables = [table(&rows), table(&rows)];
    let (stock, ours) = (open(&tables, Engine::Stock), open(&tables, Engine::Warper));
    for query in [
        "SELECT a.id, min(array_distance(a.v, b.v)) FROM a JOIN b ON {keys} GROUP BY 1",
        "SELECT a.id, b.id FROM a LEFT JOIN b ON {keys} AND array_distance(a.v, b.v) < 9",
        "SELECT a.id FROM a JOIN b ON {keys} AND b.id = 0 ORDER BY array_distance(a.v, [1, 1]), 1 LIMIT 2",
    ] {
        let sql = query.replace("{keys}", "a.id % 2 = b.id % 2");
        let found = Outcome::of(&ours, &sql).await.unwrap();
        assert_eq!(found.rows, rows_of(&stock, &sql).await);
        assert!(found.shows("metric=Euclidean"), "{sql}");
        for context in [&stock, &ours] {
            let failed = Outcome::of(context, &query.replace("{keys}", "a.id <> b.id")).await;
            assert!(failed.is_err_and(|error| error.to_string().contains("length")));
        }
    }
}

#[tokio::test]
async fn a_ranking_that_needs_other_rows_gets_them() {
    let tables = [line(90), line(110)];
    let (stock, ours) = (open(&tables, Engine::Stock), open(&tables, Engine::Warper));
    for query in [
        "SELECT a.id, b.id FROM a, b QUALIFY rank() OVER (PARTITION BY a.id ORDER BY {distance} DESC) <= 2",
        "SELECT a.id, b.id FROM a, b QUALIFY dense_rank() OVER (PARTITION BY a.id ORDER BY {distance}) <= 3",
        "SELECT a.id, b.id FROM a, b QUALIFY rank() OVER (PARTITION BY a.id, b.id % 2 ORDER BY {distance}) = 1",
        "SELECT a.id, b.id FROM a, b QUALIFY rank() OVER (PARTITION BY a.id ORDER BY b.id % 2, {distance}) = 1",
        "SELECT a.id, b.id FROM a, b QUALIFY rank() OVER (PARTITION BY a.id ORDER BY {distance}) > 108",
        "SELECT a.id, lead(b.id, 30) OVER w FROM a, b WINDOW w AS (PARTITION BY a.id ORDER BY {distance}, b.id) \
         QUALIFY row_number() OVER w = 1",
        "SELECT a.id, b.id FROM a RIGHT JOIN b ON a.id < 3 QUALIFY rank() OVER (PARTITION BY a.id ORDER BY {distance}) = 1",
        "SELECT a.id, min({distance}), count(*) FROM a, b GROUP BY 1",
        "SELECT a.id, min({distance}) FILTER (WHERE b.id > 50) FROM a, b GROUP BY 1",
    ] {
        let sql = query.replace("{distance}", "array_distance(a.v, b.v)");
        assert_eq!(
            rows_of(&ours, &sql).await,
            rows_of(&stock, &sql).await,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn the_count_of_the_nearest_pairs_is_not_taken_for_the_joins() {
    // The first query is planned before there is any estimate.
    let warper = Warper::builder().manual_clock().build();
    let state = SessionStateBuilder::new_with_default_features().with_warper(warper.clone());
    let context = SessionContext::new_with_state(state.build());
    for (name, rows) in [("a", 100), ("b", 1000)] {
        context.register_batch(name, line(rows)).unwrap();
    }
    let from = "FROM a JOIN b ON a.id <> b.id";
    let query = warper_sql::sql(&context, &format!("SELECT a.v, b.v {from}"))
        .await
        .unwrap();
    let join = [query.into_optimized_plan().unwrap()];
    for _ in 0..2 {
        let sql = format!("SELECT a.id, min(array_distance(a.v, b.v)) {from} GROUP BY 1");
        assert!(
            Outcome::of(&context, &sql)
                .await
                .unwrap()
                .shows("nearest=1")
        );
        warper.prepare(&context.state(), &join).await.unwrap();
        let estimate = warper.estimate(&context.state(), &join[0]).unwrap();
        assert!(estimate.unwrap().rows > 10_000.0);
    }
}

/// On one thread, the time-out can fire only if the join gives that thread up.
#[tokio::test]
async fn a_join_that_gives_no_rows_can_be_cancelled() {
    let config = SessionConfig::new().with_target_partitions(1);
    let state = SessionStateBuilder::new_with_default_features().with_config(config);
    let context = SessionContext::new_with_state(state.with_warper(Warper::new()).build());
    let table = "CREATE TABLE t AS SELECT repeat(md5(value::text), 8) AS text FROM range(8000)";
    rows_of(&context, table).await;
    let sql = "SELECT 1 FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE levenshtein(a.text, b.text) < 9 AND a.text <> b.text)";
    let plan = warper_sql::sql(&context, sql).await.unwrap();
    let plan = plan.create_physical_plan().await.unwrap();
    let running = collect(plan.clone(), context.task_ctx());
    assert!(timeout(Duration::from_millis(200), running).await.is_err());
    assert!(
        displayable(plan.as_ref())
            .indent(false)
            .to_string()
            .contains("SimilarityJoinExec")
    );
    drop(plan);
    assert_eq!(context.runtime_env().memory_pool.reserved(), 0);
}
