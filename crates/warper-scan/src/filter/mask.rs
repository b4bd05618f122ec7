use std::ops::Bound;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::kernels::cmp;
use arrow::compute::{cast, take};
use warper_core::{Filter, Opaque, Value};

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
    let opaque = opaque(filter)
        .ok_or_else(|| ScanError::Unsupported("a distance with no evaluator".into()))?;
    let columns: Vec<_> = opaque.columns.iter().map(|&c| column(c)).collect();
    bits::intersect(words, &row_filter(opaque)?.mask(&columns, rows)?);
    Ok(())
}

/// The engine's own form of a filter that is not a range or a set.
pub fn opaque(filter: &Filter) -> Option<&Opaque<usize>> {
    match filter {
        Filter::Opaque(opaque) => Some(opaque),
        Filter::Distance(distance) => distance.exact.as_ref(),
        Filter::Range { .. } | Filter::In { .. } => None,
    }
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
const MAX_TEXT_PASSES: usize = 16;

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
