use std::ops::Bound;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use warper_core::{Filter, Value};

use super::distinct::DistinctCounter;
use crate::join::column_codes;
use crate::value_at;

/// Equi-depth buckets of a histogram. Its two ends are finer.
const BUCKETS: usize = 256;

/// What is known of a column beyond the sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ColumnSummary {
    pub distinct: Option<f64>,
    pub width: f64,
    /// The share of rows that are not NULL.
    present: f64,
    /// Empty unless the column is numeric.
    histogram: Vec<Boundary>,
}

/// A value, with the fractions of non-NULL values that are less than it (`below`), and less than or
/// equal to it (`through`).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Boundary {
    value: f64,
    below: f64,
    through: f64,
}

impl ColumnSummary {
    /// A column of which only the type is known.
    pub fn unread(data_type: &DataType) -> Self {
        /// A view or an offset, and a short string. Arbitrary.
        const VARIABLE_WIDTH: usize = 32;
        Self {
            distinct: None,
            width: data_type.primitive_width().unwrap_or(VARIABLE_WIDTH) as f64,
            present: 1.0,
            histogram: Vec::new(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.histogram)
    }

    pub fn range(&self) -> Option<[f64; 2]> {
        Some([self.histogram.first()?.value, self.histogram.last()?.value])
    }

    /// The share of rows that pass a range or set filter on this column.
    pub fn selectivity(&self, filter: &Filter) -> Option<f64> {
        let share = match filter {
            Filter::Range { low, high, .. } => match (low, high) {
                (Bound::Included(a), Bound::Included(b)) if a == b => self.share_equal(a)?,
                _ => (self.share_up_to(high, true)? - self.share_up_to(low, false)?).max(0.0),
            },
            Filter::In { values, .. } => {
                let shares = values.iter().map(|value| self.share_equal(value));
                shares.sum::<Option<f64>>()?.min(1.0)
            }
            _ => return None,
        };
        Some(share * self.present)
    }

    fn share_up_to(&self, bound: &Bound<Value>, upper: bool) -> Option<f64> {
        match bound {
            Bound::Unbounded => Some(upper.into()),
            Bound::Included(value) => self.share_below(value.as_f64()?, upper),
            Bound::Excluded(value) => self.share_below(value.as_f64()?, !upper),
        }
    }

    fn share_below(&self, value: f64, or_equal: bool) -> Option<f64> {
        let at = self.position(value);
        let previous = at.checked_sub(1).map(|at| self.histogram[at]);
        Some(match (previous, self.histogram.get(at)) {
            (None, None) => return None,
            (_, Some(next)) if next.value == value && or_equal => next.through,
            (_, Some(next)) if next.value == value => next.below,
            (None, Some(_)) => 0.0,
            (Some(_), None) => 1.0,
            (Some(previous), Some(next)) => {
                let part = (value - previous.value) / (next.value - previous.value);
                let part = if part.is_finite() { part } else { 0.5 };
                previous.through + part * (next.below - previous.through)
            }
        })
    }

    fn position(&self, value: f64) -> usize {
        (self.histogram).partition_point(|b| b.value.total_cmp(&value).is_lt())
    }

    fn share_equal(&self, value: &Value) -> Option<f64> {
        let average = self.distinct?.max(1.0).recip();
        let Some(value) = value.as_f64() else {
            return Some(average);
        };
        let at = self.position(value);
        Some(match self.histogram.get(at) {
            Some(next) if next.value == value => next.through - next.below,
            Some(next) if at > 0 => average.min(next.below - self.histogram[at - 1].through),
            _ => 0.0,
        })
    }
}

/// Summarises a column as its batches go by.
#[derive(Clone, Default)]
pub(super) struct ColumnSummariser {
    distinct: Option<DistinctCounter>,
    values: Vec<f64>,
    rows: usize,
    nulls: usize,
    bytes: f64,
}

impl ColumnSummariser {
    /// `drawn` are the rows that the histogram is made from.
    pub fn push(&mut self, array: &dyn Array, drawn: &[usize]) {
        let nulls = array.logical_nulls();
        if let Ok(codes) = column_codes(array) {
            let distinct = self.distinct.get_or_insert_default();
            match &nulls {
                Some(nulls) => (nulls.valid_indices()).for_each(|row| distinct.insert(codes[row])),
                None => codes.iter().for_each(|&code| distinct.insert(code)),
            }
        }
        if !array.data_type().is_string() {
            let values = drawn
                .iter()
                .filter_map(|&row| value_at(array, row)?.as_f64());
            self.values.extend(values);
        }
        self.rows += array.len();
        self.nulls += nulls.map_or(0, |nulls| nulls.null_count());
        self.bytes += value_bytes(array) as f64;
    }

    /// `table_rows` exceeds the rows seen if only a part of the table was read.
    pub fn finish(mut self, table_rows: f64) -> ColumnSummary {
        let seen = (self.rows - self.nulls).max(1) as f64;
        let scale = table_rows / self.rows.max(1) as f64;
        self.values.sort_unstable_by(f64::total_cmp);
        ColumnSummary {
            distinct: (self.distinct).map(|d| extrapolate_distinct(d.count(), seen, scale)),
            width: self.bytes / self.rows.max(1) as f64,
            present: 1.0 - self.nulls as f64 / self.rows.max(1) as f64,
            histogram: histogram(&self.values),
        }
    }
}

/// Extrapolates a distinct count. Returns the number of equally likely values in `seen * scale`
/// rows for which `seen` draws would show `distinct` values.
pub(super) fn extrapolate_distinct(distinct: f64, seen: f64, scale: f64) -> f64 {
    let distinct = distinct.min(seen);
    if scale <= 1.0 {
        return distinct;
    }
    let shown = |values: f64| values * (1.0 - (1.0 - scale.recip()).powf(seen * scale / values));
    let halve = |[low, high]: [f64; 2], _| match (low * high).sqrt() {
        middle if shown(middle) < distinct => [middle, high],
        middle => [low, middle],
    };
    (0..32).fold([distinct.max(1.0), seen * scale], halve)[0]
}

/// The bytes of the values alone, without the rest of any buffer that they share.
fn value_bytes(array: &dyn Array) -> usize {
    const VIEW: usize = size_of::<u128>();
    match array.data_type() {
        DataType::Utf8View => array.len() * VIEW + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => {
            array.len() * VIEW + array.as_binary_view().total_buffer_bytes_used()
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

fn histogram(sorted: &[f64]) -> Vec<Boundary> {
    let Some(last) = sorted.len().checked_sub(1) else {
        return Vec::new();
    };
    // Thin tails decide the small counts, so boundaries crowd towards both ends.
    let tail = std::iter::successors(Some(1), |rank| Some(rank + 1 + rank / 4));
    let tail = tail.take_while(|&rank| rank < last / BUCKETS * 4);
    let mut ranks: Vec<_> = tail.flat_map(|rank| [rank, last - rank]).collect();
    ranks.extend((0..=BUCKETS).map(|bucket| bucket * last / BUCKETS));
    ranks.sort_unstable();

    let share = |count: usize| count as f64 / sorted.len() as f64;
    let mut values: Vec<_> = ranks.into_iter().map(|rank| sorted[rank]).collect();
    values.dedup_by_key(|value| value.to_bits());
    let boundaries = values.into_iter().map(|value| Boundary {
        value,
        below: share(sorted.partition_point(|v| v.total_cmp(&value).is_lt())),
        through: share(sorted.partition_point(|v| v.total_cmp(&value).is_le())),
    });
    boundaries.collect()
}
