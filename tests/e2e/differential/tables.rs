use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, FixedSizeListArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type};
use datafusion::datasource::MemTable;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SessionContext;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use warper_scan::{MemorySource, ScanAnnotator};
use warper_sim::files::{self, Storage};

pub const TABLES: usize = 4;

/// Tables `t0`, `t1`, ... in memory or in Parquet. Each has a unique `id`, the numeric keys `a` and
/// `b`, the text key `s`, the integer `n` and the vector `v`, of random types, skew and NULLs.
pub async fn register(ctx: &SessionContext, folder: &Path, rng: &mut StdRng) -> ScanAnnotator {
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
    let textual = [Utf8, Utf8View, Dictionary(Box::new(Int32), Box::new(Utf8))];
    let mut annotator = ScanAnnotator::default();
    for table in 0..TABLES {
        let rows = match rng.random_range(0..16) {
            0 => rng.random_range(0..2),
            _ => rng.random_range(4..60),
        };
        let mut column = |types: &[DataType]| {
            let values = skewed(rows, rng);
            let data_type = types.choose(rng).unwrap();
            let values = if data_type.is_numeric() {
                values
            } else {
                cast(&values, &Utf8).unwrap()
            };
            cast(&values, data_type).unwrap()
        };
        let (a, b, s, n) = (
            column(&numeric),
            column(&numeric),
            column(&textual),
            column(&[Int64]),
        );
        let vectors = (0..rows).map(|_| {
            rng.random_bool(0.9)
                .then(|| [(); 3].map(|()| Some(rng.random_range(-2..3) as f32)))
        });
        let v =
            Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 3)) as _;
        let id = Arc::new(Int64Array::from_iter_values(0..rows as i64)) as _;
        let batch = RecordBatch::try_from_iter([
            ("id", id),
            ("a", a),
            ("b", b),
            ("s", s),
            ("n", n),
            ("v", v),
        ])
        .unwrap();

        let name = format!("t{table}");
        if rng.random_bool(0.3) {
            let path = folder.join(format!("{name}.parquet"));
            let small_groups = WriterProperties::builder()
                .set_max_row_group_row_count(Some(8))
                .build();
            let file = std::fs::File::create(&path).unwrap();
            let mut writer =
                ArrowWriter::try_new(file, batch.schema(), Some(small_groups)).unwrap();
            writer.write(&batch).unwrap();
            writer.close().unwrap();
            files::register(ctx, &name, path.to_str().unwrap(), Storage::Disk)
                .await
                .unwrap();
        } else {
            let split = rng.random_range(0..=rows);
            let partitions = vec![
                vec![batch.slice(0, split)],
                vec![batch.slice(split, rows - split)],
            ];
            ctx.register_table(
                &name,
                Arc::new(MemTable::try_new(batch.schema(), partitions).unwrap()),
            )
            .unwrap();
        }
        annotator.insert(name.as_str().into(), Arc::new(MemorySource::from(batch)));
    }
    annotator
}

fn skewed(rows: usize, rng: &mut StdRng) -> ArrayRef {
    let (values, skew) = (rng.random_range(8.0..40.0), rng.random_range(1.0..2.5));
    let nulls = *[0.0, 0.0, 0.1, 0.4].choose(rng).unwrap();
    let draws = (0..rows).map(|_| {
        (!rng.random_bool(nulls)).then(|| (values * rng.random::<f64>().powf(skew)) as i64)
    });
    Arc::new(Int64Array::from_iter(draws))
}
