//! Where no other plan can take over, Warper's plan must not fail if DataFusion's would not.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, FixedSizeListArray, Int64Array, RecordBatch, StructArray,
};
use datafusion::arrow::datatypes::{Float32Type, Int8Type};
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use datafusion_warper::Query;

use crate::shop::{believing, text};
use crate::workload::{run, stock, with_warper};

/// Makes Warper build on the table of this name, and join it first.
fn few_in(table: &'static str) -> impl Fn(&Query) -> Option<f64> {
    move |query| {
        let has_it = (query.relations.iter()).any(|own| own.table.as_str() == table);
        Some(if has_it { 1.0 } else { 1e6 })
    }
}

#[tokio::test]
async fn a_limit_meets_no_row_that_it_spares_stock() {
    let stock = stock();
    for sql in [
        "SET datafusion.execution.target_partitions = 1",
        "CREATE TABLE a AS SELECT value AS k, value AS x FROM range(50000)",
        "CREATE TABLE b AS SELECT 99999 - value AS k, 84999 - value AS y FROM range(100000)",
    ] {
        run(&stock, sql).await;
    }
    let ctx = with_warper(&stock, &believing(few_in("b")));
    // Stock reads `b` from its greatest key down, and has its rows before it reaches the zero.
    for sql in [
        "SELECT x / y FROM a JOIN b ON a.k = b.k LIMIT 20000",
        "SELECT x FROM a JOIN b ON a.k = b.k AND x / y < 99999 LIMIT 20000",
        "SELECT x / y FROM (SELECT x, y FROM a JOIN b ON a.k = b.k LIMIT 20000)",
    ] {
        assert_eq!(text(&ctx, sql).await, text(&stock, sql).await, "{sql}");
    }
}

/// Registers `tagged`, whose batches together have more tags than an 8-bit dictionary key can
/// number.
fn register_tagged(ctx: &SessionContext) {
    let batch = |first: i64| {
        let keys = first..first + 100;
        let tags = Vec::from_iter(keys.clone().map(|key| key.to_string()));
        let tags: DictionaryArray<Int8Type> = tags.iter().map(String::as_str).collect();
        let tags: ArrayRef = Arc::new(tags);
        let points = keys.clone().map(|key| Some([Some(key as f32), Some(0.0)]));
        let points = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(points, 2);
        let nested = StructArray::try_from(vec![("tag", Arc::clone(&tags))]).unwrap();
        let columns: [(_, ArrayRef); 4] = [
            ("k", Arc::new(Int64Array::from_iter_values(keys))),
            ("tag", tags),
            ("nested", Arc::new(nested)),
            ("v", Arc::new(points)),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let batches = Vec::from_iter((0..30).map(|at| batch(100 * at)));
    let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
    ctx.register_table("tagged", Arc::new(table)).unwrap();
}

#[tokio::test]
async fn narrow_dictionaries_are_never_made_one() {
    let (stock, warper) = (stock(), believing(few_in("tagged")));
    register_tagged(&stock);
    let point = "arrow_cast([value, 0], 'FixedSizeList(2, Float32)')";
    let few = format!("CREATE TABLE few AS SELECT value AS k, {point} AS v FROM range(3)");
    run(&stock, &few).await;
    warper.scan_once(&stock.table_provider("few").await.unwrap());
    let ctx = with_warper(&stock, &warper);
    for sql in [
        "SELECT nested FROM few JOIN tagged t ON few.k = t.k",
        "SELECT tag FROM few a JOIN few b ON a.k = b.k JOIN tagged t ON b.k = t.k",
        "SELECT tag, few.k FROM few CROSS JOIN tagged",
        "SELECT tag FROM few JOIN tagged t ON array_distance(few.v, t.v) < 0.5",
    ] {
        assert_eq!(text(&ctx, sql).await, text(&stock, sql).await, "{sql}");
    }
}
