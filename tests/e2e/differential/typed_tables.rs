//! Tables with many types, each at its extremes, and in several layouts.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Decimal256Array, FixedSizeListArray,
    Float64Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{cast, filter_record_batch, nullif};
use datafusion::arrow::datatypes::{
    DataType, Field, Float32Type, Float64Type, Int32Type, TimeUnit, i256,
};
use datafusion::datasource::MemTable;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use warper_scan::{MemorySource, ScanAnnotator};

use super::tables::write_row_groups;

/// The first table has enough rows for a large top-k, and the others have a few dozen.
pub const TABLES: [&str; 4] = ["big", "e1", "e2", "e3"];

pub const DECIMALS: [DataType; 6] = [
    DataType::Decimal128(18, 2),
    DataType::Decimal128(34, 0),
    DataType::Decimal128(34, 18),
    DataType::Decimal128(38, 0),
    DataType::Decimal128(38, 2),
    DataType::Decimal256(60, 10),
];

/// `plain` gets the same rows as `ctx`, in memory.
///
/// | Column | |
/// | --- | --- |
/// | `id`, `k`, `p` | unique; a key of a few values; 0, 1 or 2 |
/// | `i`, `w` | integers of up to 32 bits and of 64, signed or not |
/// | `x0`, `x1`, ..., `y` | the [`DECIMALS`], and a narrow one with a fraction |
/// | `t`, `z`, `l` | a timestamp; a float that is mostly a zero of either sign; a text that may be long |
/// | `u`, `r`, `v` | a list, a struct and a vector |
pub async fn register(
    [ctx, plain]: [&SessionContext; 2],
    folder: &Path,
    rng: &mut StdRng,
) -> ScanAnnotator {
    let (mut annotator, mut types) = (ScanAnnotator::default(), Types::new(rng));
    for name in TABLES {
        if rng.random_bool(0.2) {
            types = Types::new(rng);
        }
        let rows = rng.random_range(if name == TABLES[0] { 1500..3000 } else { 8..40 });
        let batch = generate(rows, &types, rng);
        let in_memory = |parts: Vec<RecordBatch>| {
            let parts = parts.into_iter().map(|part| vec![part]).collect();
            Arc::new(MemTable::try_new(batch.schema(), parts).unwrap())
        };
        (plain.register_table(name, in_memory(vec![batch.clone()]))).unwrap();
        annotator.insert(name.into(), Arc::new(MemorySource::from(batch.clone())));

        let halves = [
            batch.slice(0, rows / 2),
            batch.slice(rows / 2, rows - rows / 2),
        ];
        let (folder, schema) = (folder.join(name), batch.schema());
        let write = |batch: &RecordBatch, path: &str| {
            std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            write_row_groups(batch, &folder.join(path));
        };
        let but_p = Vec::from_iter(0..batch.num_columns() - 1);
        let stored = schema.project(&but_p).unwrap();
        let options = ParquetReadOptions::default().schema(&schema);
        let options = match rng.random_range(0..5) {
            0 | 1 => {
                ctx.register_table(name, in_memory(halves.into())).unwrap();
                continue;
            }
            2 => {
                write(&batch, "all.parquet");
                options
            }
            3 => {
                write(&in_earlier_schema(&halves[0]), "earlier.parquet");
                write(&halves[1], "later.parquet");
                options
            }
            _ => {
                for value in 0..3 {
                    let is_here = eq(&batch["p"], &Int32Array::new_scalar(value)).unwrap();
                    let part = filter_record_batch(&batch, &is_here).unwrap();
                    write(
                        &part.project(&but_p).unwrap(),
                        &format!("p={value}/0.parquet"),
                    );
                }
                (options.schema(&stored)).table_partition_cols(vec![("p".into(), DataType::Int32)])
            }
        };
        let location = format!("{}/", folder.display());
        ctx.register_parquet(name, location, options).await.unwrap();
    }
    let series = series(rng);
    for ctx in [ctx, plain] {
        ctx.register_table("series", Arc::clone(&series) as _)
            .unwrap();
    }
    annotator
}

/// Long runs of one float `z`, in one partition of small batches. Only then does stock's top-k give
/// the same rows every time, since it tells the two zeros apart within a batch and not across batches.
fn series(rng: &mut StdRng) -> Arc<MemTable> {
    const RUN: i64 = 2500;
    const BATCH: usize = 250;
    let values = [
        0.0,
        -0.0,
        0.0,
        -0.0,
        0.0,
        -0.0,
        f64::NAN,
        f64::NEG_INFINITY,
        f64::MAX,
    ];
    let runs = [(); 3].map(|()| *values.choose(rng).unwrap());
    let id = Int64Array::from_iter_values(0..3 * RUN);
    let z = id.unary::<_, Float64Type>(|id| runs[(id / RUN) as usize]);
    let rows =
        RecordBatch::try_from_iter([("id", Arc::new(id) as ArrayRef), ("z", Arc::new(z))]).unwrap();
    let batches = (0..rows.num_rows())
        .step_by(BATCH)
        .map(|first| rows.slice(first, BATCH));
    Arc::new(MemTable::try_new(rows.schema(), vec![batches.collect()]).unwrap())
}

/// `batch` as an older file would store it: with the columns in reverse order, a narrower `k`, and
/// no `z` if that is all NULL.
fn in_earlier_schema(batch: &RecordBatch) -> RecordBatch {
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .rev();
    let columns = columns.filter_map(|(field, values)| match field.name().as_str() {
        "z" if values.null_count() == values.len() => None,
        "k" => Some(("k", cast(values, &DataType::Int16).unwrap())),
        name => Some((name, Arc::clone(values))),
    });
    RecordBatch::try_from_iter(columns).unwrap()
}

struct Types {
    narrow: (DataType, [i128; 2]),
    wide: (DataType, [i128; 2]),
    time: DataType,
    text: DataType,
}

impl Types {
    fn new(rng: &mut StdRng) -> Self {
        use DataType::*;
        let signed = |of, bits: u32| (of, [-1 << (bits - 1), (1 << (bits - 1)) - 1]);
        let unsigned = |of, bits: u32| (of, [0, (1 << bits) - 1]);
        let narrow = [
            signed(Int8, 8),
            signed(Int16, 16),
            signed(Int32, 32),
            unsigned(UInt8, 8),
            unsigned(UInt16, 16),
            unsigned(UInt32, 32),
        ];
        let wide = [signed(Int64, 64), signed(Int64, 64), unsigned(UInt64, 64)];
        let units = [
            TimeUnit::Second,
            TimeUnit::Microsecond,
            TimeUnit::Nanosecond,
        ];
        let zone = rng.random_bool(0.3).then(|| "+02:00".into());
        Self {
            narrow: narrow.choose(rng).unwrap().clone(),
            wide: wide.choose(rng).unwrap().clone(),
            time: Timestamp(*units.choose(rng).unwrap(), zone),
            text: [Utf8, Utf8View, LargeUtf8].choose(rng).unwrap().clone(),
        }
    }
}

/// Random `usual` values, mixed with NULLs and a random fraction of `extremes`.
fn mixed<T: Clone>(rows: usize, usual: &[T], extremes: &[T], rng: &mut StdRng) -> Vec<Option<T>> {
    // The last mix uses only the greatest value, which makes a sum as large as it can be.
    let (all, rare) = (extremes.len(), 1.5 / rows as f64);
    let mixes = [(0.0, all), (rare, all), (0.1, all), (0.6, all), (0.9, 1)];
    let (share, kinds) = *mixes.choose(rng).unwrap();
    let extremes = &extremes[..kinds];
    let value = |_| {
        let values = if rng.random_bool(share) {
            extremes
        } else {
            usual
        };
        values
            .choose(rng)
            .cloned()
            .filter(|_| rng.random_bool(0.93))
    };
    (0..rows).map(value).collect()
}

fn integers(
    rows: usize,
    (of, [least, most]): &(DataType, [i128; 2]),
    rng: &mut StdRng,
) -> ArrayRef {
    let usual = Vec::from_iter((-1..6).filter(|value| value >= least));
    let values = mixed(
        rows,
        &usual,
        &[*most, *least, *least, most - 1, least + 1],
        rng,
    );
    let values = Decimal128Array::from(values).with_precision_and_scale(38, 0);
    cast(&values.unwrap(), of).unwrap()
}

fn decimals(rows: usize, of: &DataType, rng: &mut StdRng) -> ArrayRef {
    let (DataType::Decimal128(digits, scale) | DataType::Decimal256(digits, scale)) = *of else {
        unreachable!()
    };
    let power = |digits: u32| i256::from(10).checked_pow(digits).unwrap();
    let (one, most) = (power(scale as u32), power(digits.into()) - i256::ONE);
    // An average has four more decimal places, so the average of the greatest values may not fit
    // its type.
    let most = if digits > 34 && rng.random_bool(0.6) {
        most / power(4)
    } else {
        most
    };
    let usual = [0, 1, 2, -1, 5].map(|whole| one * i256::from(whole));
    let values = mixed(rows, &usual, &[most, -most, i256::ONE], rng);
    let values = Decimal256Array::from(values).with_precision_and_scale(digits, scale);
    cast(&values.unwrap(), of).unwrap()
}

fn generate(rows: usize, types: &Types, rng: &mut StdRng) -> RecordBatch {
    let id = Int64Array::from_iter_values(0..rows as i64);
    // Some rows have a key that few others have, so that a join drops them.
    let keys = (0..rows).map(|_| (rng.random::<f64>().powi(3) * 12.0) as i64);
    let k = Int64Array::from_iter_values(keys);
    let p = Int32Array::from_iter_values((0..rows).map(|_| rng.random_range(0..3)));

    let [least, most] = [i64::MIN, i64::MAX];
    let ticks = mixed(
        rows,
        &[0, 1, 2, 3, 86_400],
        &[most, least, most - 1, -1],
        rng,
    );
    let t = cast(&Int64Array::from(ticks), &types.time).unwrap();
    let floats = [
        f64::MAX,
        f64::MIN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
        5e-324,
    ];
    let z = Float64Array::from(mixed(rows, &[0.0, -0.0, 0.0, -0.0, 1.5], &floats, rng));
    let unrecorded = if rng.random_bool(0.3) { rows / 2 } else { 0 };
    let z = nullif(
        &z,
        &BooleanArray::from_iter((0..rows).map(|row| Some(row < unrecorded))),
    );
    // The long strings differ only past any prefix that a sketch or a file's bounds would keep.
    let long = ["a", "b"].map(|end| format!("{}{end}", "é".repeat(400)));
    let texts = mixed(
        rows,
        &["1", "2", "3", "12"],
        &[&long[0], &long[1], "", "\u{10ffff}", "\0"],
        rng,
    );
    let l = cast(&StringArray::from(texts), &types.text).unwrap();

    let usual = [
        vec![Some(1)],
        vec![Some(0), Some(2)],
        vec![Some(3), Some(3), Some(1)],
    ];
    let odd = [vec![], vec![None], vec![Some(i32::MIN), Some(i32::MAX)]];
    let u = ListArray::from_iter_primitive::<Int32Type, _, _>(mixed(rows, &usual, &odd, rng));
    let fields = vec![
        Field::new("a", DataType::Int32, true),
        Field::new("b", DataType::Utf8, true),
    ];
    let a = Int32Array::from(mixed(rows, &[0, 1, 2, 3], &[i32::MAX, i32::MIN], rng));
    let b = StringArray::from(mixed(rows, &["m", "n"], &[""], rng));
    let is_set = Some((0..rows).map(|_| rng.random_bool(0.9)).collect());
    let r = StructArray::new(fields.into(), vec![Arc::new(a), Arc::new(b)], is_set);
    let vectors = (0..rows).map(|_| Some([(); 3].map(|()| Some(rng.random_range(-4..5) as f32))));
    let v = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 3);

    let columns: [(&str, ArrayRef); 11] = [
        ("id", Arc::new(id)),
        ("k", Arc::new(k)),
        ("i", integers(rows, &types.narrow, rng)),
        ("w", integers(rows, &types.wide, rng)),
        ("y", decimals(rows, &DataType::Decimal128(10, 5), rng)),
        ("t", t),
        ("z", z.unwrap()),
        ("l", l),
        ("u", Arc::new(u)),
        ("r", Arc::new(r)),
        ("v", Arc::new(v)),
    ];
    let wide = DECIMALS.iter().enumerate();
    let wide = wide.map(|(at, of)| (format!("x{at}"), decimals(rows, of, rng)));
    let columns = columns.map(|(name, values)| (name.to_owned(), values));
    let columns = wide.chain(columns).chain([("p".into(), Arc::new(p) as _)]);
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))
        .unwrap()
}
