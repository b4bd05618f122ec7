//! The similarity join gives the nested loop's rows, or its failure, for every distance.

mod shapes;

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int32Type};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use proptest::prelude::*;
use warper_exec::{SimilarityOptions, Strategy as JoinStrategy, distance_functions};

use crate::forced::{Replace, session};
use crate::operators::{rows_of, seeded, spilled_bytes};

/// Each way to write a bound on a distance. Many pairs lie exactly at each threshold.
const CONDITIONS: [&str; 14] = [
    "array_distance(a.v, b.v) <= 3",
    "2 > array_distance(b.narrow, a.narrow)",
    "array_distance(a.bytes, b.narrow) <= 0",
    "array_distance(a.v, b.v) < 4 AND a.id < b.id",
    "cosine_distance(a.v, b.v) <= 0.5",
    "1 - cosine_distance(a.narrow, b.narrow) >= 1",
    "inner_product(a.v, b.narrow) >= 4",
    "-inner_product(a.bytes, b.bytes) < -2",
    "manhattan_distance(a.v, b.v) BETWEEN 1 AND 5",
    "angular_distance(a.narrow, b.v) <= 0.25",
    "hamming_distance(a.code, b.code) < 3",
    "hamming_distance(a.bytes, b.bytes) <= 2.5",
    "jaccard_distance(a.items, b.items) <= 0.5",
    "levenshtein(a.text, b.text) <= 2",
];

type Row = Option<Vec<Option<f64>>>;

/// Mostly small whole numbers, which make ties, and a few of every awkward kind.
fn rows(width: usize) -> impl Strategy<Value = Vec<Row>> {
    let awkward = [
        f64::NAN,
        -f64::NAN,
        f64::INFINITY,
        -0.0,
        1e200,
        1e-200,
        1e14,
        1.0 + 1e-12,
    ];
    let item = prop_oneof![
        200 => (0..3).prop_map(|n| Some(f64::from(n))),
        10 => (-2.0..2.0).prop_map(Some),
        2 => prop::sample::select(awkward.to_vec()).prop_map(Some),
        1 => Just(None),
    ];
    let row = prop_oneof![
        30 => prop::collection::vec(item, width).prop_map(Some),
        1 => Just(Some(vec![Some(0.0); width])),
        1 => Just(None),
    ];
    prop::collection::vec(row, 0..300)
}

/// A table that holds each row in every type that a distance function takes.
fn table(rows: &[Row]) -> RecordBatch {
    let v = ListArray::from_iter_primitive::<Float64Type, _, _>(rows.iter().cloned());
    let list_of = |item| cast(&v, &DataType::new_list(item, true)).unwrap();
    let digits = || {
        rows.iter().map(|row| {
            Some(Vec::from_iter(
                row.as_ref()?
                    .iter()
                    .map(|item| item.unwrap_or(0.0) as u8 % 4),
            ))
        })
    };
    let items = |digits: Vec<u8>| {
        (0..)
            .zip(digits)
            .filter(|(_, d)| *d > 0)
            .map(|(at, d)| Some(at / 2 * i32::from(d)))
    };
    let text = |digits: Vec<u8>| {
        String::from_iter(
            digits
                .into_iter()
                .map(|d| ["", "a", "é", "字"][usize::from(d)]),
        )
    };
    let columns: [(_, ArrayRef); 7] = [
        (
            "id",
            Arc::new(Int32Array::from_iter_values(0..rows.len() as i32)),
        ),
        ("narrow", list_of(DataType::Float32)),
        ("bytes", list_of(DataType::UInt8)),
        ("code", Arc::new(BinaryArray::from_iter(digits()))),
        (
            "items",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
                digits().map(|d| d.map(items)),
            )),
        ),
        (
            "text",
            Arc::new(StringArray::from_iter(digits().map(|d| d.map(text)))),
        ),
        ("v", Arc::new(v)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn open(tables: &[RecordBatch; 2], replace: Replace) -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(100);
    let context = session(config, 1 << 30, replace).unwrap();
    for function in distance_functions() {
        context.register_udf((*function).clone());
    }
    for (name, table) in ["a", "b"].into_iter().zip(tables) {
        context.register_batch(name, table.clone()).unwrap();
    }
    context
}

/// The pairs, the plan, and the bytes that a similarity join spilled.
async fn pairs(context: &SessionContext, condition: &str) -> Result<(Vec<u64>, String, usize)> {
    let query = warper_sql::sql(
        context,
        &format!("SELECT b.id, a.id FROM a JOIN b ON {condition}"),
    )
    .await?;
    let plan = query.create_physical_plan().await?;
    let mut pairs = Vec::new();
    for batch in collect(plan.clone(), context.task_ctx()).await? {
        let [b, a] = [0, 1].map(|at| batch.column(at).as_primitive::<Int32Type>().values());
        pairs.extend(a.iter().zip(b).map(|(&a, &b)| 1000 * a as u64 + b as u64));
    }
    pairs.sort_unstable();
    let text = displayable(plan.as_ref()).indent(false).to_string();
    Ok((
        pairs,
        text,
        spilled_bytes(plan.as_ref(), "SimilarityJoinExec"),
    ))
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn every_distance_gives_stocks_pairs(
        (a, b) in prop::sample::select(vec![1, 3, 9]).prop_flat_map(|width| (rows(width), rows(width))),
    ) {
        let (runtime, tables) = (tokio::runtime::Runtime::new().unwrap(), [table(&a), table(&b)]);
        let stock = open(&tables, Replace::Nothing);
        for condition in CONDITIONS {
            let (expected, ..) = runtime.block_on(pairs(&stock, condition)).unwrap();
            for (strategy, budget) in [(JoinStrategy::Blocked, 1 << 20), (JoinStrategy::Pruned, 1 << 20), (JoinStrategy::Pruned, 1)] {
                let ours = open(&tables, Replace::DistanceJoins(SimilarityOptions { strategy, budget }));
                let (found, plan, spilled) = runtime.block_on(pairs(&ours, condition)).unwrap();
                prop_assert!(found == expected, "{condition}, {strategy:?}, {budget}: {} for {}", found.len(), expected.len());
                if !a.is_empty() && !b.is_empty() {
                    prop_assert!(plan.contains("SimilarityJoinExec"), "{plan}");
                    prop_assert_eq!(spilled > 0, budget == 1);
                }
                prop_assert_eq!(ours.runtime_env().memory_pool.reserved(), 0);
            }
        }
    }
}

#[tokio::test]
async fn unequal_lengths_fail_as_in_stock() {
    let row = |width| Some(vec![Some(1.0); width]);
    let options = SimilarityOptions {
        strategy: JoinStrategy::Blocked,
        budget: 1 << 20,
    };
    for (a, b) in [
        ([row(2), row(2)], [row(2), row(3)]),
        ([row(2), None], [row(3), None]),
    ] {
        let tables = [table(&a), table(&b)];
        for condition in [CONDITIONS[0], CONDITIONS[4], CONDITIONS[8], CONDITIONS[10]] {
            for replace in [Replace::Nothing, Replace::DistanceJoins(options)] {
                let error = pairs(&open(&tables, replace), condition).await.unwrap_err();
                assert!(error.to_string().contains("length"), "{error}");
            }
        }
    }
}

#[tokio::test]
async fn the_functions_take_literals_and_name_a_wrong_type() {
    let context = open(&[table(&[]), table(&[])], Replace::Nothing);
    let sql = "SELECT manhattan_distance([1, 2], [2.5, 0]), angular_distance([1, 0], [0, 2]), \
        hamming_distance(5, 6), jaccard_distance(['a', 'b'], ['b', 'b']), jaccard_distance(NULL, [1])";
    assert_eq!(rows_of(&context, sql).await, ["3.5|0.5|2|0.5|NULL"]);
    let error = warper_sql::sql(&context, "SELECT hamming_distance(text, code) FROM a")
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("Hamming distance takes binary values"),
        "{error}"
    );
}

const IN_MEMORY: SimilarityOptions = SimilarityOptions {
    strategy: JoinStrategy::Blocked,
    budget: 1 << 20,
};

fn line(rows: u32) -> RecordBatch {
    table(&Vec::from_iter(
        (0..rows).map(|x| Some(vec![Some(f64::from(x))])),
    ))
}

#[tokio::test]
async fn a_dynamic_filter_passes_through_to_the_scan() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("b.parquet").display().to_string();
    let filtered_scans = async |replace| {
        let context = open(&[line(20), line(500)], replace);
        rows_of(&context, &format!("COPY (SELECT id, v FROM b) TO '{file}'")).await;
        context
            .register_parquet("stored", &file, Default::default())
            .await
            .unwrap();
        let sql = "SELECT count(*) FROM (VALUES (3::int), (4::int)) few(k) JOIN \
            (SELECT stored.id FROM a JOIN stored ON array_distance(a.v, stored.v) <= 1) j ON k = j.id";
        assert_eq!(rows_of(&context, sql).await, ["6"]);
        let plan = rows_of(&context, &format!("EXPLAIN {sql}")).await.concat();
        (
            plan.matches("predicate=DynamicFilter").count(),
            plan.contains("SimilarityJoinExec"),
        )
    };
    assert_eq!(filtered_scans(Replace::Nothing).await, (1, false));
    assert_eq!(
        filtered_scans(Replace::DistanceJoins(IN_MEMORY)).await,
        (1, true)
    );
}

#[tokio::test]
async fn with_no_usable_temp_folder_it_runs_as_the_nested_loop() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    let runtime = RuntimeEnvBuilder::new().with_temp_file_path(not_a_folder.path().join("spill"));
    let task = Arc::new(TaskContext::default().with_runtime(runtime.build_arc().unwrap()));
    let options = SimilarityOptions {
        budget: 1,
        ..IN_MEMORY
    };
    let context = open(&[line(600), line(700)], Replace::DistanceJoins(options));
    let sql = "SELECT a.id, b.id FROM a JOIN b ON array_distance(a.v, b.v) <= 0";
    let plan = warper_sql::sql(&context, sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let rows = collect(plan.clone(), task).await.unwrap();
    assert_eq!(rows.iter().map(RecordBatch::num_rows).sum::<usize>(), 600);
    assert_eq!(plan.name(), "SimilarityJoinExec");
    assert_eq!(plan.metrics().unwrap().output_rows(), Some(600));
}
