use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, FixedSizeListArray, Float64Array, Int64Array, RecordBatch,
};
use datafusion::arrow::compute::{cast, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Float32Type};
use datafusion::datasource::MemTable;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{ParquetReadOptions, SessionContext, col};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use warper_scan::{MemorySource, ScanAnnotator};

pub const TABLES: usize = 4;

/// Tables `t0`, `t1`, ... in memory or in Parquet, some declared sorted. `plain` gets the same
/// rows in memory, with nothing declared. If `large`, the first two can spill.
///
/// Each has a unique `id`, the numeric keys `a` and `b`, the text key `s`, the float key `f`, the
/// date `d`, the integer `n` and the vector `v`, of random types, skew and NULLs.
pub async fn register(
    [ctx, plain]: [&SessionContext; 2],
    folder: &Path,
    large: bool,
    rng: &mut StdRng,
) -> ScanAnnotator {
    let mut annotator = ScanAnnotator::default();
    for table in 0..TABLES {
        let rows = match rng.random_range(0..16) {
            _ if large && table < 2 => rng.random_range(15_000..30_000),
            0 => rng.random_range(0..2),
            1..4 => rng.random_range(2..6),
            _ => rng.random_range(6..60),
        };
        let (name, mut batch) = (format!("t{table}"), generate(rows, rng));
        let unsorted = MemTable::try_new(batch.schema(), vec![vec![batch.clone()]]).unwrap();
        plain.register_table(&name, Arc::new(unsorted)).unwrap();
        annotator.insert(
            name.as_str().into(),
            Arc::new(MemorySource::from(batch.clone())),
        );

        let sorted_by = *[None, None, Some("id"), Some("a"), Some("n")]
            .choose(rng)
            .unwrap();
        if let Some(column) = sorted_by {
            let order = sort_to_indices(&batch[column], None, None).unwrap();
            batch = take_record_batch(&batch, &order).unwrap();
        }
        let order = Vec::from_iter(sorted_by.map(|column| vec![col(column).sort(true, true)]));
        if rng.random_bool(0.5) {
            let path = folder.join(format!("{name}.parquet"));
            write_row_groups(&batch, &path);
            let options = ParquetReadOptions::default().file_sort_order(order);
            (ctx.register_parquet(&name, path.to_str().unwrap(), options)
                .await)
                .unwrap();
        } else {
            let split = rng.random_range(0..=rows);
            let parts = [batch.slice(0, split), batch.slice(split, rows - split)];
            let table = MemTable::try_new(batch.schema(), parts.map(|part| vec![part]).into());
            let table = table.unwrap().with_sort_order(order);
            ctx.register_table(&name, Arc::new(table)).unwrap();
        }
    }
    annotator
}

pub fn write_row_groups(batch: &RecordBatch, path: &Path) {
    let rows = (batch.num_rows() / 24).max(4);
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(rows));
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(groups.build())).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

fn generate(rows: usize, rng: &mut StdRng) -> RecordBatch {
    use DataType::*;
    let numeric = [
        Int64,
        Int64,
        Int64,
        Int32,
        Int16,
        UInt32,
        Float64,
        Decimal128(12, 2),
    ];
    let dictionary = |keys| Dictionary(Box::new(keys), Box::new(Utf8));
    let narrow = if rows < 100 { Int8 } else { Int16 };
    let textual = [Utf8, Utf8View, dictionary(Int32), dictionary(narrow)];
    let mut column = |through: DataType, types: &[DataType]| {
        let values = cast(&keys(rows, rng), &through).unwrap();
        cast(&values, types.choose(rng).unwrap()).unwrap()
    };
    let (a, b) = (column(Int64, &numeric), column(Int64, &numeric));
    let (s, d) = (column(Utf8, &textual), column(Int32, &[Date32]));
    let n = Arc::new(skewed(rows, rng));
    let special = 3.0 / rows.max(12) as f64;
    let floats = keys(rows, rng);
    let floats = floats.iter().map(|key| match rng.random_bool(special) {
        true => [f64::NAN, f64::NAN, 0.0, -0.0].choose(rng).copied(),
        false => key.map(|key| key as f64 + 0.5),
    });
    let f = Arc::new(Float64Array::from_iter(floats));
    let vectors = (0..rows).map(|_| {
        rng.random_bool(0.9)
            .then(|| [(); 3].map(|()| Some(rng.random_range(-2..3) as f32)))
    });
    let v = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 3));
    let id = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let columns: [ArrayRef; 8] = [id, a, b, s, f, d, n, v];
    RecordBatch::try_from_iter(super::queries::COLUMNS.into_iter().zip(columns)).unwrap()
}

/// A large table's keys seldom repeat, so that its joins stay small.
fn keys(rows: usize, rng: &mut StdRng) -> Int64Array {
    if rows < 100 {
        return skewed(rows, rng);
    }
    let draws =
        (0..rows).map(|_| (!rng.random_bool(1e-4)).then(|| rng.random_range(0..rows as i64)));
    Int64Array::from_iter(draws)
}

fn skewed(rows: usize, rng: &mut StdRng) -> Int64Array {
    let (values, skew) = (rng.random_range(8.0..40.0), rng.random_range(1.0..2.5));
    let nulls = *[0.0, 0.0, 0.1, 0.4].choose(rng).unwrap();
    let draws = (0..rows).map(|_| {
        (!rng.random_bool(nulls)).then(|| (values * rng.random::<f64>().powf(skew)) as i64)
    });
    Int64Array::from_iter(draws)
}
