//! Plans that are encoded, and then decoded and run in another session. `integrations/` runs this
//! file on DataFusion 55.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes,
    physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::{DeduplicatingProtoConverter, PhysicalExtensionCodec};
use datafusion_warper::{
    Cluster, ClusterSize, JoinAlgorithm, Warper, WarperCodec, WarperSessionExt, distance_functions,
    plan_choices,
};
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::beliefs::believing;
use crate::rows::sorted_rows;

type Plan = Arc<dyn ExecutionPlan>;

/// Generated tables. Those whose names start with `m_` are in memory, and the others in Parquet.
async fn tables() -> (SessionContext, TempDir) {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    let folder = tempfile::tempdir().unwrap();
    let float = "CASE WHEN value % 50 = 0 THEN 'NaN'::DOUBLE ELSE value END AS f";
    let vector = "arrow_cast([value % 13, value % 17], 'FixedSizeList(2, Float32)') AS v";
    for (name, columns, rows) in [
        (
            "sales",
            format!("value % 499 AS item, value * 7919 % 10007 AS price, {float}"),
            30_000,
        ),
        ("items", format!("'item ' || value AS name, {float}"), 500),
        ("points", vector.into(), 300),
    ] {
        let path = folder.path().join(format!("{name}.parquet"));
        let (path, select) = (
            path.display(),
            format!("SELECT value AS id, {columns} FROM range({rows})"),
        );
        for sql in [
            format!("COPY ({select}) TO '{path}' OPTIONS ('format.max_row_group_size' 1000)"),
            format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{path}'"),
            format!(
                "CREATE TABLE m_{name} AS {select} WHERE value % 2 = 0 UNION ALL {select} WHERE value % 2 = 1"
            ),
        ] {
            rows_of(&ctx, &sql).await;
        }
    }
    (ctx, folder)
}

fn builder(stock: &SessionContext, pool: Option<usize>) -> SessionStateBuilder {
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(bytes) = pool {
        runtime = runtime.with_memory_limit(bytes, 1.0);
    }
    SessionStateBuilder::new_from_existing(stock.state())
        .with_runtime_env(runtime.build_arc().unwrap())
}

async fn plan_of(ctx: &SessionContext, sql: &str) -> Plan {
    let query = ctx
        .sql(sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}: {error}"));
    query.create_physical_plan().await.unwrap()
}

async fn rows_of(ctx: &SessionContext, sql: &str) -> Vec<String> {
    sorted_rows(
        &collect(plan_of(ctx, sql).await, ctx.task_ctx())
            .await
            .unwrap(),
    )
}

fn shown(plan: &Plan) -> String {
    displayable(plan.as_ref()).indent(false).to_string()
}

/// Encodes `plan`, and decodes it in a session that shares nothing with the session that made it.
fn elsewhere(plan: &Plan) -> Result<(Plan, Arc<TaskContext>)> {
    let (codec, converter) = (WarperCodec::new(), DeduplicatingProtoConverter::default());
    let bytes = physical_plan_to_bytes_with_proto_converter(Arc::clone(plan), &codec, &converter)?;
    let other = SessionContext::new();
    distance_functions()
        .into_iter()
        .for_each(|function| other.register_udf((*function).clone()));
    let context = other.task_ctx();
    let plan = physical_plan_from_bytes_with_proto_converter(&bytes, &context, &codec, &converter)?;
    Ok((plan, context))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_operator_gives_the_same_rows_when_decoded() {
    let (stock, _folder) = tables().await;
    let partitioned = "SET datafusion.optimizer.hash_join_single_partition_threshold = 0;
        SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0;
        SET warper.join_type = false; SET datafusion.optimizer.join_reordering = false";
    let cases = [
        (
            "",
            None,
            "SELECT sum(price), max(s.f) FROM sales s JOIN items i ON item = i.id WHERE name = 'item 4'",
        ),
        (
            "",
            None,
            "SELECT s.id, name FROM sales s JOIN items i ON s.f = i.f WHERE i.id < 3",
        ),
        (
            "",
            Some(1 << 20),
            "SELECT a.id, b.price FROM sales a JOIN sales b ON a.id = b.price ORDER BY 1, 2",
        ),
        (
            "",
            None,
            "SELECT a.id, b.id FROM points a JOIN points b ON array_distance(a.v, b.v) < 1.5",
        ),
        (
            "",
            None,
            "SELECT a, b FROM (SELECT a.id a, b.id b, rank() OVER (PARTITION BY a.id ORDER BY array_distance(a.v, b.v)) r FROM points a, points b) WHERE r <= 3",
        ),
        (
            "",
            None,
            "SELECT id FROM points WHERE array_distance(v, [1.0, 2.0]) < 3",
        ),
        (
            "",
            None,
            "SELECT id FROM points ORDER BY array_distance(v, [1.0, 2.0]), id LIMIT 5",
        ),
        (
            "",
            None,
            "SELECT count(*) FROM items a JOIN items b ON b.id > a.id AND b.id < a.id + 3",
        ),
        (
            "",
            None,
            "SELECT id FROM sales ORDER BY price, id LIMIT 5000",
        ),
        (
            "",
            None,
            "SELECT * FROM (SELECT id FROM items ORDER BY id LIMIT 9) a JOIN (SELECT item FROM sales ORDER BY price, id LIMIT 900) b ON a.id = item",
        ),
        (
            "SET datafusion.optimizer.prefer_hash_join = false",
            None,
            "SELECT name, price FROM sales JOIN items ON item = items.id",
        ),
        (
            partitioned,
            None,
            "SELECT count(*), max(c.price) FROM items a LEFT JOIN (sales b JOIN sales c ON b.id = c.id) ON a.id = b.id",
        ),
    ];
    let (mut sent, mut arrived) = (BTreeSet::new(), BTreeSet::new());
    for (settings, pool, sql) in cases {
        // A vector model takes long to train, and none of these plans needs one.
        let warper = Warper::builder().sketches(!sql.contains("points")).build();
        let ctx = SessionContext::from(builder(&stock, pool).with_warper(warper.clone()).build());
        for setting in settings.split_terminator(';') {
            rows_of(&ctx, setting).await;
        }
        let logical = ctx.sql(sql).await.unwrap().into_optimized_plan().unwrap();
        warper.prepare(&ctx.state(), &[logical]).await.unwrap();
        let plan = plan_of(&ctx, sql).await;
        let (decoded, _) = elsewhere(&plan).unwrap_or_else(|error| panic!("{sql}: {error}"));
        // A decoded plan can be encoded again.
        let (decoded, context) = elsewhere(&decoded).unwrap();
        let [before, after] = [&plan, &decoded].map(shown);
        assert_eq!(
            before.lines().count(),
            after.lines().count(),
            "{before}\n{after}"
        );
        for (words, text) in [(&mut sent, before), (&mut arrived, after)] {
            words.extend(
                text.split(|c: char| !c.is_alphabetic() && c != '_')
                    .map(str::to_owned),
            );
        }
        let rows = sorted_rows(&collect(decoded, context).await.unwrap());
        let mut expected = rows_of(&stock, sql).await;
        if sql.contains("s.f = i.f") {
            // Compare with the tables in memory, where DataFusion's own plan cannot wrongly prune a
            // NaN.
            expected = rows_of(&stock, &sql.replace("FROM ", "FROM m_")).await;
        }
        assert!(!rows.is_empty() && rows == expected, "{sql}");
    }
    let travel = "SpillingJoinExec SimilarityJoinExec nearest RangeJoinExec BatchTopKExec NearestRowsExec \
        by_kernel EstimateExec WithdrawFilterExec UnorderedExec KeyOrderExec StartAllExec MergeReserveExec";
    let missing = |words: &'static str, seen: &BTreeSet<String>| {
        Vec::from_iter(words.split(' ').filter(|word| !seen.contains(*word)))
    };
    assert_eq!(missing(travel, &arrived), [""; 0]);
    assert_eq!(
        missing(
            "FallbackExec SendKeysExec AwaitKeysExec FloatKeysExec keys",
            &sent
        ),
        [""; 0]
    );
}

/// A cluster of this many workers, whose planner never splits a plan.
#[derive(Debug)]
struct Unsplit(usize);

#[async_trait]
impl Cluster for Unsplit {
    fn size(&self, _: &dyn Session) -> ClusterSize {
        ClusterSize {
            workers: self.0,
            bytes_per_second: 1e8,
            worker_memory: None,
        }
    }

    fn input_tasks(&self, _: &dyn ExecutionPlan) -> Option<usize> {
        None
    }

    async fn with_metrics(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }

    fn has_lost_worker(&self, _: &DataFusionError) -> bool {
        false
    }
}

fn on_cluster(builder: SessionStateBuilder, warper: Warper, workers: usize) -> SessionContext {
    builder
        .with_warper_on(warper, Arc::new(Unsplit(workers)))
        .build()
        .into()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_partition_can_run_alone() {
    let (stock, _folder) = tables().await;
    // A round-robin repartition could send a batch to different partitions in different processes.
    rows_of(
        &stock,
        "SET datafusion.optimizer.enable_round_robin_repartition = false",
    )
    .await;
    let ctx = on_cluster(builder(&stock, Some(200_000)), believing(|_| None), 3);
    for (operator, join) in [
        (
            "SimilarityJoinExec",
            "m_points a JOIN m_points b ON array_distance(a.v, b.v) < 1.5",
        ),
        (
            "SimilarityJoinExec",
            "m_points a LEFT JOIN m_points b ON array_distance(a.v, b.v) < 1 AND a.id < b.id",
        ),
        (
            "SpillingJoinExec",
            "m_items a LEFT JOIN m_sales b ON a.id = b.item",
        ),
        (
            "SpillingJoinExec",
            "m_sales a FULL JOIN m_sales b ON a.id = b.price",
        ),
    ] {
        let sql = format!("SELECT a.id, b.id FROM {join}");
        let (plan, mut batches) = (plan_of(&ctx, &sql).await, Vec::new());
        assert!(shown(&plan).contains(operator), "{}", shown(&plan));
        let partitions = plan.output_partitioning().partition_count();
        assert!(partitions > 1);
        for partition in 0..partitions {
            let (plan, context) = elsewhere(&plan).unwrap();
            let own: Vec<_> = plan
                .execute(partition, context)
                .unwrap()
                .try_collect()
                .await
                .unwrap();
            batches.extend(own);
        }
        assert!(
            sorted_rows(&batches) == rows_of(&stock, &sql).await,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn bytes_over_the_network_decide_between_broadcast_and_shuffle() {
    let (stock, _folder) = tables().await;
    let sql = "SELECT name, price FROM sales JOIN items ON item = items.id";
    for (workers, expected) in [
        (3, JoinAlgorithm::BroadcastHash),
        (100, JoinAlgorithm::PartitionedHash),
    ] {
        let warper =
            believing(
                |query| match query.relations[0].table.to_string().contains("items") {
                    true if query.relations.len() == 1 => Some(1e5),
                    _ => Some(5e6),
                },
            );
        let ctx = on_cluster(builder(&stock, None), warper, workers);
        assert_eq!(
            plan_choices(&plan_of(&ctx, sql).await)[0].algorithm,
            expected
        );
    }
}

#[tokio::test]
async fn without_learning_and_switches_a_plan_that_was_left_alone_needs_no_codec() {
    let (stock, _folder) = tables().await;
    let warper = believing(|_| None);
    let ctx = SessionContext::from(builder(&stock, None).with_warper(warper).build());
    ctx.sql("SET warper.replan = false").await.unwrap();
    for sql in [
        "SELECT item, count(*) FROM sales GROUP BY item",
        "SELECT a.name FROM m_items a JOIN m_items b ON a.id = b.id",
    ] {
        let plan = plan_of(&ctx, sql).await;
        physical_plan_to_bytes(Arc::clone(&plan)).unwrap();
        assert_eq!(shown(&plan), shown(&plan_of(&stock, sql).await));
    }
}

#[tokio::test]
async fn what_cannot_be_decoded_is_named() {
    let ctx = SessionContext::from(
        SessionStateBuilder::new_with_default_features()
            .with_warper(Warper::new())
            .build(),
    );
    let (codec, converter) = (WarperCodec::new(), DeduplicatingProtoConverter::default());
    let (plan, mut bytes) = (plan_of(&ctx, "SELECT 1").await, Vec::new());
    codec
        .try_encode(Arc::clone(&plan), &mut bytes, &converter)
        .unwrap();
    let mut later = bytes.clone();
    later["_Warper ".len()] = b'9';
    let inputs = [plan];
    for (bytes, inputs, cause) in [
        (&later[..], &inputs[..], "encoded by Warper 9"),
        (b"\x0cWarper 0.1.0\x03", &inputs, "encoded by Warper 0.1.0,"),
        (&bytes[..bytes.len() - 1], &inputs, "damaged"),
        (b"other", &inputs, "not encoded by Warper"),
        (&bytes, &[], "has 0 inputs"),
    ] {
        let error = codec
            .try_decode(bytes, inputs, &ctx.task_ctx(), &converter)
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
