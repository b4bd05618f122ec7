use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, Decimal128Array, Int64Array, ListArray, StringViewArray, StructArray,
    UInt32Array, UInt64Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{BLOCK_ROWS, Block};

/// Integers whose span is just within or just beyond what an offset can hold.
fn integers(rows: usize, rng: &mut StdRng) -> ArrayRef {
    let spans = [0, 255, 256, 65_535, 65_536, (1 << 32) - 1, 1 << 32, 1 << 64];
    let edges = [
        i32::MIN.into(),
        i32::MAX.into(),
        i64::MIN.into(),
        i64::MAX.into(),
    ];
    let span: i128 = *spans.choose(rng).unwrap();
    let edge: i128 = *[&edges[..], &[0, 0, 0]].concat().choose(rng).unwrap();
    let least = edge - [0, span / 2, span].choose(rng).unwrap();
    let nulls = *[0.0, 0.0, 0.3, 1.0].choose(rng).unwrap();
    let values = (0..rows).map(|_| {
        let offsets = [0, span, rng.random_range(0..=span)];
        (!rng.random_bool(nulls)).then(|| least + offsets.choose(rng).unwrap())
    });
    let values = Decimal128Array::from_iter(values).with_precision_and_scale(38, 0);
    Arc::new(values.unwrap())
}

/// Each distinct value has one view, as in a Parquet dictionary.
fn texts(rows: usize, distinct: u32, nulls: f64, rng: &mut StdRng) -> ArrayRef {
    let text = |at: u32| format!("{at}{}", "é".repeat(at as usize % 20));
    let values = StringViewArray::from_iter_values((0..distinct).map(text));
    let codes = (0..rows).map(|_| (!rng.random_bool(nulls)).then(|| rng.random_range(0..distinct)));
    take(&values, &UInt32Array::from_iter(codes), None).unwrap()
}

fn column(rows: usize, rng: &mut StdRng) -> ArrayRef {
    use DataType::*;
    let as_one_of = |values, types: &[DataType], rng: &mut StdRng| {
        cast(&values, types.choose(rng).unwrap()).unwrap()
    };
    let nulls = |rng: &mut StdRng| Some((0..rows).map(|_| rng.random_bool(0.9)).collect());
    let field = |values: &ArrayRef| Arc::new(Field::new("f", values.data_type().clone(), true));
    match rng.random_range(0..9) {
        0..3 => {
            let types = [
                Int16,
                Int32,
                Int64,
                UInt32,
                UInt64,
                Decimal128(38, 0),
                Float64,
            ];
            as_one_of(integers(rows, rng), &types, rng)
        }
        3 => {
            let types = [Date64, Timestamp(TimeUnit::Second, Some("+02:00".into()))];
            as_one_of(cast(&integers(rows, rng), &Int64).unwrap(), &types, rng)
        }
        4..7 => {
            let distinct = *[1, 255, 256, 257, 20_000].choose(rng).unwrap();
            let values = texts(rows, distinct, *[0.0, 0.2, 1.0].choose(rng).unwrap(), rng);
            let coded = Dictionary(Box::new(Int32), Box::new(Utf8));
            as_one_of(values, &[Utf8View, Utf8View, BinaryView, Utf8, coded], rng)
        }
        7 => {
            let child = column(rows, rng);
            Arc::new(StructArray::new(
                [field(&child)].into(),
                vec![child],
                nulls(rng),
            ))
        }
        _ => {
            let (items, ends) = (column(rows, rng), OffsetBuffer::from_lengths(vec![1; rows]));
            Arc::new(ListArray::new(field(&items), ends, items, nulls(rng)))
        }
    }
}

#[test]
fn a_block_gives_back_any_of_its_rows() {
    for seed in 0..600 {
        let mut rng = StdRng::seed_from_u64(seed);
        let rows = *[1, 70, 2000, BLOCK_ROWS].choose(&mut rng).unwrap();
        let skipped = rng.random_range(0..rows.min(3));
        let values = column(rows, &mut rng).slice(skipped, rows - skipped);
        let block = Block::compact(Arc::clone(&values)).unwrap();
        assert!(*block.values(None).unwrap() == *values, "seed {seed}");

        let share = *[0.0, 0.02, 0.9].choose(&mut rng).unwrap();
        let some = (0..values.len() as u32).filter(|_| rng.random_bool(share));
        let some = UInt32Array::from_iter_values(some);
        let expected = take(&values, &some, None).unwrap();
        assert!(
            *block.values(Some(&some)).unwrap() == *expected,
            "seed {seed}"
        );
    }
}

#[test]
fn close_numbers_and_repeated_text_take_a_byte_or_two() {
    let bytes_per_row = |values: ArrayRef| Block::compact(values).unwrap().bytes() / BLOCK_ROWS;
    let rows = || 0..BLOCK_ROWS as i64;
    let keys = Int64Array::from_iter_values(rows().map(|row| i64::MAX - row));
    assert_eq!(bytes_per_row(Arc::new(keys)), 2);
    let prices = Decimal128Array::from_iter_values(rows().map(|row| (row % 200).into()));
    assert_eq!(bytes_per_row(Arc::new(prices)), 1);
    let apart = UInt64Array::from_iter_values(rows().map(|row| (row as u64) << 40));
    assert_eq!(bytes_per_row(Arc::new(apart)), 8);
    let mut rng = StdRng::seed_from_u64(0);
    assert_eq!(bytes_per_row(texts(BLOCK_ROWS, 30, 0.0, &mut rng)), 1);
}

#[test]
fn a_block_keeps_none_of_the_text_around_it() {
    let page = StringViewArray::from_iter_values((0..5000).map(|row| format!("{row:100}")));
    let block = Block::compact(Arc::new(page.slice(40, 10))).unwrap();
    let held = block.values(None).unwrap().get_buffer_memory_size();
    assert!((1000..block.bytes()).contains(&held) && block.bytes() < 2000);
}
