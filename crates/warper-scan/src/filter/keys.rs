use std::ops::Bound;

use arrow::array::Array;
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use warper_core::{Filter, Value};

use super::bits;
use crate::{Result, ScanError};

/// A stored number, and an integer that sorts as it does.
pub trait OrderedNumber: ArrowNativeType {
    type Key: Copy + Ord + Sync + Into<i128> + TryFrom<i128>;
    const MIN: Self::Key;
    const MAX: Self::Key;

    fn key(self) -> Self::Key;

    fn numbers(values: Vec<Self>) -> Numbers;
}

macro_rules! keyed {
    ($($variant:ident($native:ty)),* => $key:ty, |$value:ident| $body:expr) => {$(
        impl OrderedNumber for $native {
            type Key = $key;
            const MIN: $key = <$key>::MIN;
            const MAX: $key = <$key>::MAX;

            #[inline(always)]
            fn key(self) -> $key {
                let $value = self;
                $body
            }

            fn numbers(values: Vec<Self>) -> Numbers {
                Numbers::$variant(values.into())
            }
        }
    )*};
}

keyed!(I8(i8), I16(i16), I32(i32), I64(i64), I128(i128) => Self, |value| value);
keyed!(U8(u8), U16(u16), U32(u32), U64(u64) => Self, |value| value);
keyed!(F32(f32) => i64, |value| f64::from(value).key());
// DataFusion compares floats in IEEE total order, except that the two zeros are equal.
keyed!(F64(f64) => i64, |value| {
    let bits = if value == 0.0 { 0 } else { value.to_bits() as i64 };
    bits ^ ((bits >> 63) as u64 >> 1) as i64
});

/// The values of a numeric column. Those at NULLs are arbitrary.
pub enum Numbers {
    I8(ScalarBuffer<i8>),
    I16(ScalarBuffer<i16>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    I128(ScalarBuffer<i128>),
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
    U64(ScalarBuffer<u64>),
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
}

/// Evaluates `$body` with `$values` bound to the buffer in `$numbers`, whatever its type.
macro_rules! with_values {
    ($numbers:expr, |$values:ident| $body:expr) => {
        match $numbers {
            Numbers::I8($values) => $body,
            Numbers::I16($values) => $body,
            Numbers::I32($values) => $body,
            Numbers::I64($values) => $body,
            Numbers::I128($values) => $body,
            Numbers::U8($values) => $body,
            Numbers::U16($values) => $body,
            Numbers::U32($values) => $body,
            Numbers::U64($values) => $body,
            Numbers::F32($values) => $body,
            Numbers::F64($values) => $body,
        }
    };
}
pub(super) use with_values;

impl Numbers {
    pub fn of(array: &dyn Array) -> Result<Self> {
        use DataType::*;
        fn buffer<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        Ok(match array.data_type() {
            Int8 => Self::I8(buffer(array)),
            Int16 => Self::I16(buffer(array)),
            Int32 | Date32 | Time32(_) | Decimal32(..) => Self::I32(buffer(array)),
            Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => {
                Self::I64(buffer(array))
            }
            Decimal128(..) => Self::I128(buffer(array)),
            UInt8 => Self::U8(buffer(array)),
            UInt16 => Self::U16(buffer(array)),
            UInt32 => Self::U32(buffer(array)),
            UInt64 => Self::U64(buffer(array)),
            Float32 => Self::F32(buffer(array)),
            Float64 => Self::F64(buffer(array)),
            Boolean => Self::of(&cast(array, &UInt8)?)?,
            Float16 => Self::of(&cast(array, &Float32)?)?,
            Dictionary(_, values) => Self::of(&cast(array, values)?)?,
            other => return Err(ScanError::Unsupported(format!("a range of {other}"))),
        })
    }

    /// The key of one value.
    pub fn key(&self, row: usize) -> i128 {
        with_values!(self, |values| wide_key(values[row]))
    }

    /// The values at `rows`.
    pub fn take(&self, rows: &[u32]) -> Self {
        with_values!(self, |values| OrderedNumber::numbers(
            rows.iter().map(|&row| values[row as usize]).collect()
        ))
    }

    /// Clears the bit of each value whose key, plus `base`, is in none of `spans`.
    pub fn retain(&self, base: i128, spans: &[Span], words: &mut [u64]) {
        with_values!(self, |values| retain_in(values, base, spans, words));
    }
}

#[inline(always)]
pub fn wide_key<T: OrderedNumber>(value: T) -> i128 {
    value.key().into()
}

/// The keys from `low` to `high`, both included. Lists of spans are sorted and disjoint.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub low: i128,
    pub high: i128,
}

/// Up to about this many spans, a SIMD pass for each beats a binary search for each row.
const MAX_PASSES: usize = 24;

fn retain_in<T: OrderedNumber>(values: &[T], base: i128, spans: &[Span], words: &mut [u64]) {
    let narrow = |span: &Span| {
        let low = span.low.saturating_sub(base).max(T::MIN.into());
        let high = span.high.saturating_sub(base).min(T::MAX.into());
        T::Key::try_from(low).ok().zip(T::Key::try_from(high).ok())
    };
    let keep = |words: &mut [u64], span: &Span| match narrow(span) {
        Some((low, high)) => bits::retain(values, words, |v| (low <= v.key()) & (v.key() <= high)),
        None => words.fill(0),
    };
    if let [span] = spans {
        keep(words, span);
    } else if spans.len() <= MAX_PASSES {
        let before = words.to_vec();
        let mut passed = before.clone();
        words.fill(0);
        for span in spans {
            passed.copy_from_slice(&before);
            keep(&mut passed, span);
            words.iter_mut().zip(&passed).for_each(|(a, b)| *a |= b);
        }
    } else {
        bits::retain(values, words, |value| {
            let key = wide_key(value).saturating_add(base);
            let next = spans.partition_point(|span| span.high < key);
            spans.get(next).is_some_and(|span| span.low <= key)
        });
    }
}

/// The key of a literal that is compared with a numeric column.
pub fn literal_key(value: &Value, column: &DataType) -> Result<i128> {
    match (value, value_type(column).is_floating()) {
        (Value::Int(value), false) => Ok(*value),
        (Value::Float(value), true) => Ok(wide_key(*value)),
        _ => Err(mismatch(value, column)),
    }
}

pub fn mismatch(value: &Value, column: &DataType) -> ScanError {
    // Errors reach the log, so the literal stays out.
    let kind = match value {
        Value::Int(_) => "an integer",
        Value::Float(_) => "a float",
        Value::Text(_) => "text",
    };
    ScanError::Unsupported(format!("a comparison of {column} with {kind}"))
}

/// The type of a dictionary's values, or any other type itself.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        other => other,
    }
}

/// The keys that a range or set filter accepts, given the key of each of its literals.
pub fn spans(filter: &Filter, key: impl Fn(&Value) -> Result<i128>) -> Result<Vec<Span>> {
    let end = |bound: &Bound<Value>, inward: i128, unbounded: i128| -> Result<_> {
        Ok(match bound {
            Bound::Included(value) => Some(key(value)?),
            Bound::Excluded(value) => key(value)?.checked_add(inward),
            Bound::Unbounded => Some(unbounded),
        })
    };
    match filter {
        Filter::Range { low, high, .. } => {
            let ends = end(low, 1, i128::MIN)?.zip(end(high, -1, i128::MAX)?);
            let span = ends.map(|(low, high)| Span { low, high });
            Ok(Vec::from_iter(span.filter(|span| span.low <= span.high)))
        }
        Filter::In { values, .. } => {
            let mut keys = values.iter().map(key).collect::<Result<Vec<_>>>()?;
            keys.sort_unstable();
            let runs = keys.chunk_by(|a, b| a.abs_diff(*b) <= 1);
            let span = |run: &[i128]| Span {
                low: run[0],
                high: run[run.len() - 1],
            };
            Ok(runs.map(span).collect())
        }
        Filter::Distance(_) | Filter::Opaque(_) => {
            Err(ScanError::Unsupported("an opaque filter as a range".into()))
        }
    }
}
