//! The spilling join gives the hash join's rows, however little memory it has.

mod hangs;
mod resources;

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringViewArray,
};
use datafusion::arrow::datatypes::{Int8Type, Schema};
use datafusion::catalog::MemTable;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, collect, collect_partitioned, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use proptest::prelude::*;
use warper_exec::{SpillOptions, SpillingJoinExec};
use warper_sim::files::{self, Storage};
use warper_tpch::Tpch;

use crate::forced::{Replace, session};
use crate::operators::{rows_in_order, rows_of, seeded, sorted_rows, spilled_bytes};

const NAME: &str = "SpillingJoinExec";

const JOIN_TYPES: [JoinType; 10] = {
    use JoinType::*;
    [
        Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark,
    ]
};

/// A key and a value.
type Row = (Option<i32>, i32);

/// Rows in small batches, partitioned by key.
fn input(rows: &[Row], partitions: usize, batch_rows: usize) -> Arc<dyn ExecutionPlan> {
    let batch = |rows: &[Row]| {
        let text = rows
            .iter()
            .map(|row| format!("a string behind a view, {}", row.1));
        let columns: [(_, ArrayRef, _); 3] = [
            (
                "key",
                Arc::new(Int32Array::from_iter(rows.iter().map(|row| row.0))),
                true,
            ),
            (
                "value",
                Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.1))),
                false,
            ),
            (
                "text",
                Arc::new(StringViewArray::from_iter_values(text)),
                false,
            ),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let partition = |p| {
        let rows = rows
            .iter()
            .filter(|row| row.0.unwrap_or(0) as usize % partitions == p);
        Vec::from_iter(rows.copied())
            .chunks(batch_rows)
            .map(batch)
            .collect()
    };
    let partitions: Vec<_> = (0..partitions).map(partition).collect();
    MemorySourceConfig::try_new_exec(&partitions, batch(&[]).schema(), None).unwrap()
}

fn column(name: &str, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(name, index))
}

fn join(
    left: Arc<dyn ExecutionPlan>,
    right: Arc<dyn ExecutionPlan>,
    kind: JoinType,
) -> HashJoinExecBuilder {
    HashJoinExecBuilder::new(
        left,
        right,
        vec![(column("key", 0), column("key", 0))],
        kind,
    )
    .with_partition_mode(PartitionMode::CollectLeft)
}

fn left_value_is_less(input: &Schema) -> JoinFilter {
    let less = BinaryExpr::new(column("value", 0), Operator::Lt, column("value", 1));
    let columns = [JoinSide::Left, JoinSide::Right].map(|side| ColumnIndex { index: 1, side });
    JoinFilter::new(
        Arc::new(less),
        columns.into(),
        Arc::new(input.project(&[1, 1]).unwrap()),
    )
}

fn spilling(join: &HashJoinExec, budget: usize, parts: Option<usize>) -> Arc<dyn ExecutionPlan> {
    let options = SpillOptions {
        budget,
        expected_bytes: parts.map(|parts| parts * budget),
        start_on_disk: parts.is_some(),
        keep_order: false,
    };
    Arc::new(SpillingJoinExec::try_new(join, options).unwrap())
}

/// Some NULLs, one key that no split can shrink, and many others.
fn rows() -> impl Strategy<Value = Vec<Row>> {
    let key = prop_oneof![1 => Just(None), 2 => Just(Some(1)), 4 => (0..60).prop_map(Some)];
    prop_oneof![1 => Just(Vec::new()), 9 => prop::collection::vec((key, 0..50), 1..150)]
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn every_join_type_gives_the_hash_joins_rows(
        (left, right) in (rows(), rows()),
        (broadcast, nulls_match, filtered, projected) in any::<(bool, bool, bool, bool)>(),
        partitions in 1..4_usize,
        budget in prop::sample::select(vec![1, 3000, 10_000, 1 << 20]),
        parts in prop::option::weighted(0.3, 0..5_usize),
    ) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let config = SessionConfig::new().with_batch_size(16);
        let context = Arc::new(TaskContext::default().with_session_config(config));
        for kind in JOIN_TYPES {
            let plain = || {
                let build = input(&left, if broadcast { 1 } else { partitions }, 10);
                let filter = filtered.then(|| left_value_is_less(&build.schema()));
                join(build, input(&right, partitions, 10), kind)
                    .with_partition_mode(if broadcast { PartitionMode::CollectLeft } else { PartitionMode::Partitioned })
                    .with_null_equality(if nulls_match { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing })
                    .with_filter(filter)
                    .with_projection(projected.then(|| vec![2, 0]))
                    .build()
                    .unwrap()
            };
            let expected = runtime.block_on(collect(Arc::new(plain()), context.clone())).unwrap();
            let plan = spilling(&plain(), budget, parts);
            let actual = runtime.block_on(collect(plan.clone(), context.clone())).unwrap();
            prop_assert_eq!(sorted_rows(&actual), sorted_rows(&expected), "{}", kind);
            prop_assert!(actual.iter().all(|batch| batch.schema() == plan.schema()));

            let metrics = plan.metrics().unwrap();
            prop_assert_eq!(metrics.output_rows(), Some(sorted_rows(&expected).len()));
            prop_assert_eq!(metrics.sum_by_name("build_input_rows").unwrap().as_usize(), left.len());
            let spilled = spilled_bytes(plan.as_ref(), NAME) > 0;
            match (budget, parts) {
                (1, _) | (_, Some(_)) => prop_assert_eq!(spilled, !left.is_empty()),
                (1_048_576, None) => prop_assert!(!spilled),
                _ => {}
            }
        }
        prop_assert_eq!(context.memory_pool().reserved(), 0);
        prop_assert_eq!(context.runtime_env().disk_manager.used_disk_space(), 0);
    }
}

/// Like `input`, but declares that it is sorted by value. `rows` must be in that order.
fn sorted_input(rows: &[Row], partitions: usize) -> Arc<dyn ExecutionPlan> {
    let plan = input(rows, partitions, 10);
    let scan = plan.downcast_ref::<DataSourceExec>().unwrap();
    let source = scan
        .data_source()
        .downcast_ref::<MemorySourceConfig>()
        .unwrap();
    let order = [PhysicalSortExpr::new_default(column("value", 1))].into();
    DataSourceExec::from_data_source(
        source
            .clone()
            .try_with_sort_information(vec![order])
            .unwrap(),
    )
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn asked_to_keep_order_each_partition_gives_the_hash_joins_rows_in_its_order(
        (left, mut right) in (rows(), rows()),
        (broadcast, filtered, projected) in any::<(bool, bool, bool)>(),
        partitions in 1..4_usize,
        budget in prop::sample::select(vec![1, 3000, 20_000]),
        fetch in prop::option::weighted(0.3, 0..40_usize),
    ) {
        right.sort_by_key(|row| row.1);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let config = SessionConfig::new().with_batch_size(16);
        let context = Arc::new(TaskContext::default().with_session_config(config));
        for kind in JOIN_TYPES {
            let plain = |fetch| {
                let build = input(&left, if broadcast { 1 } else { partitions }, 10);
                let filter = filtered.then(|| left_value_is_less(&build.schema()));
                let whole = join(build, sorted_input(&right, partitions), kind)
                    .with_partition_mode(if broadcast { PartitionMode::CollectLeft } else { PartitionMode::Partitioned })
                    .with_filter(filter)
                    .with_fetch(fetch)
                    .build()
                    .unwrap();
                let last = whole.schema().fields().len() - 1;
                whole.with_projection(projected.then(|| vec![last, 1])).unwrap()
            };
            let run = |plan| runtime.block_on(collect_partitioned(plan, context.clone())).unwrap();
            let options = SpillOptions { budget, expected_bytes: None, start_on_disk: false, keep_order: true };
            let ours = Arc::new(SpillingJoinExec::try_new(&plain(fetch), options).unwrap());
            prop_assert_eq!(ours.properties().output_ordering().cloned(), plain(fetch).properties().output_ordering().cloned());
            prop_assert!(spilling(&plain(fetch), budget, None).properties().output_ordering().is_none());

            let (actual, expected) = (run(ours), run(Arc::new(plain(None))));
            let limit = fetch.unwrap_or(usize::MAX);
            if plain(None).maintains_input_order()[1] {
                for (actual, expected) in actual.iter().zip(&expected) {
                    let mut expected = rows_in_order(expected);
                    expected.truncate(limit);
                    prop_assert_eq!(rows_in_order(actual), expected, "{}", kind);
                }
            } else {
                prop_assert!(actual.iter().all(|rows| sorted_rows(rows).len() <= limit));
                let (actual, expected) = (sorted_rows(&actual.concat()), sorted_rows(&expected.concat()));
                prop_assert!(actual.len() >= limit.min(expected.len()) && actual.len() <= expected.len());
                prop_assert!(actual.iter().all(|row| expected.binary_search(row).is_ok()), "{}", kind);
            }
        }
        prop_assert_eq!(context.memory_pool().reserved(), 0);
    }
}

/// A table whose files each have 100 words in a dictionary with 8-bit keys, and 1,200 words in all.
fn categories() -> Arc<MemTable> {
    let file = |file: i32| {
        let keys = (0..1000).map(|row| file * 1000 + row);
        let words = Vec::from_iter(keys.clone().map(|key| format!("{file}: {}", key % 100)));
        let words = DictionaryArray::<Int8Type>::from_iter(words.iter().map(String::as_str));
        let columns: [(_, ArrayRef); 2] = [
            ("k", Arc::new(Int32Array::from_iter_values(keys))),
            ("c", Arc::new(words)),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    Arc::new(MemTable::try_new(file(0).schema(), vec![(0..12).map(file).collect()]).unwrap())
}

#[tokio::test]
async fn dictionaries_that_differ_by_file_are_joined_on_disk() {
    let open = |replace| {
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .with_batch_size(1000);
        let config = config.set_bool("datafusion.optimizer.join_reordering", false);
        let context = session(config, 1 << 30, replace).unwrap();
        context.register_table("cat", categories()).unwrap();
        context
    };
    let (stock, ours) = (open(Replace::Nothing), open(Replace::HashJoins(20_000)));
    let numbers = "(SELECT value::int AS n FROM range(12000))";
    let words = "(SELECT arrow_cast('3: ' || (value % 50), 'Dictionary(Int8, Utf8)') AS w FROM range(2000))";
    for sql in [
        format!("SELECT n, c FROM {numbers} JOIN cat ON n = k"),
        format!("SELECT n, c FROM {numbers} LEFT JOIN cat ON n = k"),
        format!("SELECT n FROM {numbers} JOIN cat ON n = k AND length(c::varchar) + n > 3"),
        format!("SELECT w, k FROM {words} JOIN cat ON w = c"),
    ] {
        let plan = warper_sql::sql(&ours, &sql)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        let rows = collect(plan.clone(), ours.task_ctx()).await.unwrap();
        assert!(spilled_bytes(plan.as_ref(), NAME) > 0, "{sql}");
        assert_eq!(sorted_rows(&rows), rows_of(&stock, &sql).await, "{sql}");
    }
}

/// Joins some megabytes in a pool of one, and returns the rows.
async fn join_in_a_small_pool(runtime: RuntimeEnvBuilder, taken: usize) -> Result<usize> {
    let runtime = runtime.with_memory_limit(1 << 20, 1.0).build_arc()?;
    let neighbour = MemoryConsumer::new("neighbour").register(&runtime.memory_pool);
    neighbour.try_grow(taken)?;
    let rows: Vec<_> = (0..100_000).map(|key| (Some(key), key)).collect();
    let plain = join(
        input(&rows, 1, 4096),
        input(&rows, 2, 4096),
        JoinType::Inner,
    )
    .build()?;
    let context = Arc::new(TaskContext::default().with_runtime(runtime));
    let batches = collect(spilling(&plain, 1 << 30, None), context).await?;
    Ok(batches.iter().map(RecordBatch::num_rows).sum())
}

#[tokio::test]
async fn it_finishes_when_another_operator_holds_the_whole_pool() {
    let rows = join_in_a_small_pool(RuntimeEnvBuilder::new(), 1 << 20).await;
    assert_eq!(rows.unwrap(), 100_000);
}

#[tokio::test]
async fn with_no_disk_it_fails_as_the_hash_join_does() {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = RuntimeEnvBuilder::new().with_disk_manager_builder(no_disk);
    let error = join_in_a_small_pool(runtime, 0).await.unwrap_err();
    assert!(error.to_string().contains("HashJoinInput"), "{error}");
}

#[test]
fn a_correlated_not_in_is_not_replaced() {
    let not_in =
        || join(input(&[], 1, 1), input(&[], 1, 1), JoinType::LeftAnti).with_null_aware(true);
    let correlated = not_in().with_filter(Some(left_value_is_less(&input(&[], 1, 1).schema())));
    assert!(SpillingJoinExec::can_replace(&not_in().build().unwrap()));
    assert!(!SpillingJoinExec::can_replace(&correlated.build().unwrap()));
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn not_in_gives_the_hash_joins_rows(
        (tested, mut set) in (rows(), rows()),
        (set_has_nulls, projected) in (prop::bool::weighted(0.2), any::<bool>()),
        partitions in 1..4_usize,
        budget in prop::sample::select(vec![1, 3000, 1 << 20]),
    ) {
        set.retain(|row| set_has_nulls || row.0.is_some());
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let context = Arc::new(TaskContext::default());
        for (kind, left, right) in [(JoinType::LeftAnti, &tested, &set), (JoinType::RightAnti, &set, &tested)] {
            let plain = || {
                let join = join(input(left, 1, 10), input(right, partitions, 10), kind);
                join.with_null_aware(true).with_projection(projected.then(|| vec![1])).build().unwrap()
            };
            let rows = |plan| sorted_rows(&runtime.block_on(collect(plan, context.clone())).unwrap());
            let plan = spilling(&plain(), budget, None);
            prop_assert_eq!(rows(plan.clone()), rows(Arc::new(plain())), "{}", kind);
            prop_assert!(budget > 1 || left.is_empty() || spilled_bytes(plan.as_ref(), NAME) > 0);
        }
    }
}

/// The budgets make all, some and none of a join's partitions spill, under its dynamic filter.
#[tokio::test(flavor = "multi_thread")]
async fn tpch_on_parquet_gives_stocks_rows() {
    let (tpch, data) = (Tpch::new(0.01).unwrap(), tempfile::tempdir().unwrap());
    tpch.write(data.path()).unwrap();
    let open = async |replace, broadcast_bytes| -> SessionContext {
        let config = SessionConfig::new()
            .with_target_partitions(4)
            .set_bool("datafusion.execution.parquet.pushdown_filters", true)
            .set_usize(
                "datafusion.optimizer.hash_join_single_partition_threshold",
                broadcast_bytes,
            )
            .set_usize(
                "datafusion.optimizer.hash_join_single_partition_threshold_rows",
                broadcast_bytes,
            );
        let context = session(config, 1 << 30, replace).unwrap();
        for (name, path) in files::tables_in(data.path()).unwrap() {
            files::register(&context, &name, path.to_str().unwrap(), Storage::Disk)
                .await
                .unwrap();
        }
        context
    };
    let stock = open(Replace::Nothing, 0).await;
    let ours = [
        open(Replace::HashJoins(2000), 0).await,
        open(Replace::HashJoins(40_000), 1 << 20).await,
        open(Replace::HashJoins(1 << 28), 0).await,
    ];
    for sql in tpch.queries() {
        let expected = rows_of(&stock, &sql).await;
        for context in &ours {
            assert_eq!(rows_of(context, &sql).await, expected, "{sql}");
        }
    }

    // One partition gets the heavy key and spills. The others must not wait for it.
    let skewed = "SELECT count(*) FROM (SELECT least(n_nationkey, 3) * n_regionkey % 2 AS k FROM nation \
        UNION ALL SELECT 7 FROM supplier) a LEFT JOIN lineitem ON k = l_orderkey";
    assert_eq!(
        rows_of(&ours[0], skewed).await,
        rows_of(&stock, skewed).await
    );
    let plan = warper_sql::sql(&ours[0], skewed)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let plan = displayable(plan.as_ref()).indent(false).to_string();
    assert!(
        plan.contains("SpillingJoinExec: mode=Partitioned") && plan.contains("DynamicFilter"),
        "{plan}"
    );
}
