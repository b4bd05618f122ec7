use std::ops::Bound;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray, UInt64Array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::kernels::cmp;
use arrow::compute::{cast, take};
use warper_core::{Filter, Value};

use super::bits;
use super::coding::Coding;
use super::keys::{self, Numbers};
use crate::{Result, ScanError, row_filter};

/// The rows that pass all `filters`, among the `rows` that `column` gives for each column.
pub fn mask(
    filters: &[Filter],
    column: &dyn Fn(usize) -> ArrayRef,
    rows: usize,
) -> Result<BooleanBuffer> {
    let mut words = Vec::new();
    bits::fill(&mut words, rows);
    for filter in filters {
        retain(filter, column, rows, &mut words)?;
    }
    Ok(to_buffer(words, rows))
}

fn to_buffer(words: Vec<u64>, rows: usize) -> BooleanBuffer {
    BooleanBuffer::new(Buffer::from_vec(words), 0, rows)
}

/// Clears the bit of each row that fails `filter`.
pub fn retain(
    filter: &Filter,
    column: &dyn Fn(usize) -> ArrayRef,
    rows: usize,
    words: &mut [u64],
) -> Result<()> {
    if let Filter::Range { column: index, .. } | Filter::In { column: index, .. } = filter {
        return retain_values(filter, &column(*index), words);
    }
    let opaque = filter
        .opaque()
        .ok_or_else(|| ScanError::Unsupported("a distance with no evaluator".into()))?;
    let (evaluator, columns) = (
        row_filter(opaque)?,
        opaque.columns.iter().map(|&c| column(c)),
    );
    // If few rows are left, copying them out costs less than evaluating the condition on all rows.
    if bits::count(words) > rows as u64 / 4 {
        bits::intersect(words, &evaluator.mask(&Vec::from_iter(columns), rows)?);
        return Ok(());
    }
    let left = to_buffer(words.to_vec(), rows);
    let left = UInt64Array::from_iter_values(left.set_indices().map(|row| row as u64));
    let columns = columns.map(|column| take(&column, &left, None));
    let passing = evaluator.mask(&columns.collect::<Result<Vec<_>, _>>()?, left.len())?;
    for (row, _) in left
        .values()
        .iter()
        .zip(&passing)
        .filter(|(_, passes)| !passes)
    {
        words[(row / 64) as usize] &= !(1 << (row % 64));
    }
    Ok(())
}

fn retain_values(filter: &Filter, array: &dyn Array, words: &mut [u64]) -> Result<()> {
    let data_type = array.data_type();
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        let values = dictionary.values();
        let mut passed = Vec::new();
        bits::fill(&mut passed, values.len());
        retain_values(filter, values, &mut passed)?;
        let passed = BooleanArray::from(to_buffer(passed, values.len()));
        let passed = take(&passed, dictionary.keys(), None)?;
        bits::intersect(words, passed.as_boolean().values());
    } else if data_type.is_string() {
        retain_text(filter, array, words)?;
    } else {
        let spans = keys::spans(filter, |value| keys::literal_key(value, data_type))?;
        Numbers::of(array)?.retain(0, &spans, words);
    }
    if let Some(nulls) = array.nulls() {
        bits::intersect(words, nulls.inner());
    }
    Ok(())
}

/// Up to about this many strings, a pass of equality for each beats ranking the rows.
pub const MAX_TEXT_PASSES: usize = 16;

fn retain_text(filter: &Filter, array: &dyn Array, words: &mut [u64]) -> Result<()> {
    let data_type = array.data_type();
    let scalar = |value: &Value| match value {
        Value::Text(text) => Ok(Scalar::new(cast(
            &StringArray::from(vec![text.as_ref()]),
            data_type,
        )?)),
        _ => Err(keys::mismatch(value, data_type)),
    };
    let mut keep = |passed: BooleanArray| bits::intersect(words, passed.values());
    match filter {
        Filter::Range {
            low: Bound::Included(low),
            high: Bound::Included(high),
            ..
        } if low == high => keep(cmp::eq(&array, &scalar(low)?)?),
        Filter::Range { low, high, .. } => {
            match low {
                Bound::Included(value) => keep(cmp::gt_eq(&array, &scalar(value)?)?),
                Bound::Excluded(value) => keep(cmp::gt(&array, &scalar(value)?)?),
                Bound::Unbounded => {}
            }
            match high {
                Bound::Included(value) => keep(cmp::lt_eq(&array, &scalar(value)?)?),
                Bound::Excluded(value) => keep(cmp::lt(&array, &scalar(value)?)?),
                Bound::Unbounded => {}
            }
        }
        Filter::In { values, .. } if values.len() <= MAX_TEXT_PASSES => {
            let mut any = BooleanBuffer::new_unset(array.len());
            for value in values {
                any = &any | cmp::eq(&array, &scalar(value)?)?.values();
            }
            keep(any.into());
        }
        _ => {
            let coding = Coding::for_filters(data_type, [filter]);
            let spans = keys::spans(filter, |value| coding.literal(value, data_type))?;
            coding.encode(array)?.retain(0, &spans, words);
        }
    }
    Ok(())
}
