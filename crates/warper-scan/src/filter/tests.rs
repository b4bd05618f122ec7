use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use warper_core::{Filter, Opaque, Value};

use super::*;
use crate::source::Projected;
use crate::{MemorySource, Result, RowFilter, evaluator};

const ROWS: i64 = 20_000;

fn table() -> RecordBatch {
    let ids = Int64Array::from_iter_values(0..ROWS);
    let halves = Float64Array::from_iter((0..ROWS).map(|i| (i % 4 != 0).then_some(i as f64 / 2.0)));
    let names = StringArray::from_iter_values((0..ROWS).map(|i| format!("n{}", i % 10)));
    let columns: [ArrayRef; 3] = [Arc::new(ids), Arc::new(halves), Arc::new(names)];
    RecordBatch::try_from_iter(["id", "half", "name"].into_iter().zip(columns)).unwrap()
}

/// The count by each route, which must agree.
fn count(filters: &[Filter]) -> Result<u64> {
    let batch = table();
    let source = Arc::new(MemorySource::from(batch.clone()));
    let streamed = count_filters(source.as_ref(), &[filters])?[0];
    // With this many filters on each column, the columns get packed.
    let many = [filters; 20];
    let packed = count_filters(source.as_ref(), &many)?[0];
    let prepared = PreparedTable::new(source, &[2, 1, 0])?.count(&[filters])?[0];
    let masked = mask(filters, &|c| Arc::clone(batch.column(c)), batch.num_rows())?;
    // With few predicates the masks are stored. With many they are computed from the packed
    // columns.
    for copies in [1, 20, 200] {
        let mut masks = Masks::new(&batch.schema(), &vec![filters; copies]);
        let parts = [batch.slice(0, 77), batch.slice(77, ROWS as usize - 77)];
        for _ in 0..2 {
            masks.extend(&parts, &Projected::new(&[0, 1, 2]))?;
        }
        let second = masks.get(copies - 1).map(|mask| mask.stretch(1));
        assert_eq!(second, Some((ROWS as usize, masked.clone())));
    }
    let masked = masked.count_set_bits() as u64;
    assert_eq!([packed, prepared, masked], [streamed; 3]);
    Ok(streamed)
}

struct Odd;

impl RowFilter for Odd {
    fn mask(&self, columns: &[ArrayRef], _: usize) -> Result<BooleanBuffer> {
        let values = columns[0].as_primitive::<Int64Type>().values();
        Ok(values.iter().map(|value| value % 2 == 1).collect())
    }
}

#[test]
fn no_filter_passes_every_row() {
    assert_eq!(count(&[]).unwrap(), ROWS as u64);
}

#[test]
fn filters_of_every_kind_combine() {
    let halves = Filter::between(1, Value::Float(0.0), Value::Float(4999.5));
    assert_eq!(count(std::slice::from_ref(&halves)).unwrap(), 7500);
    let names = Filter::In {
        column: 2,
        values: ["n1", "n2", "x"]
            .map(|name| Value::Text(name.into()))
            .into(),
    };
    let odd = Filter::Opaque(Opaque {
        key: 0,
        columns: vec![0],
        evaluator: evaluator(Odd),
    });
    assert_eq!(count(&[halves.clone(), names.clone()]).unwrap(), 1500);
    assert_eq!(count(&[odd, halves, names]).unwrap(), 1000);
}

#[test]
fn a_filter_that_does_not_fit_the_table_is_refused() {
    let error = |filter| count(&[filter]).unwrap_err().to_string();
    assert_eq!(
        error(Filter::between(0, Value::Float(0.5), Value::Int(1))),
        "cannot scan for a comparison of Int64 with a float"
    );
    assert_eq!(
        error(Filter::between(3, Value::Int(0), Value::Int(1))),
        "cannot scan for column 3 of a table with 3"
    );
}
