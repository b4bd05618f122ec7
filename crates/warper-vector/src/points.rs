use std::ops::Range;

use warper_core::{Metric, Point};

use crate::distance::{between_vectors, jaccard};
use crate::edit::Pattern;
use crate::sums::square;

/// Rows of any length, end to end.
#[derive(Clone, Debug, Default)]
pub struct Ragged<T> {
    pub values: Vec<T>,
    ends: Vec<usize>,
}

impl<T: Copy> Ragged<T> {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[T] {
        &self.values[row.checked_sub(1).map_or(0, |last| self.ends[last])..self.ends[row]]
    }

    #[inline(always)]
    fn push(&mut self, row: impl IntoIterator<Item = T>) {
        self.values.extend(row);
        self.ends.push(self.values.len());
    }

    fn extend(&mut self, other: &Self, rows: impl Iterator<Item = usize>) {
        for row in rows {
            self.values.extend_from_slice(other.row(row));
            self.ends.push(self.values.len());
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.values[..]) + size_of_val(&self.ends[..])
    }
}

impl Ragged<f32> {
    /// Whether every item is a whole number from 0 to 255.
    pub fn are_bytes(&self) -> bool {
        self.values.iter().all(|&v| f32::from(v as u8) == v)
    }
}

#[derive(Clone, Debug)]
pub enum Data {
    /// Vectors. For the cosine and the angle they are scaled to unit length.
    Dense(Ragged<f32>),
    /// Binary codes, padded with zeros to whole words.
    Bits(Ragged<u64>),
    /// Sets, sorted and without repeats.
    Sets(Ragged<i64>),
    Texts(Ragged<char>),
}

/// Evaluates `$body` with `$rows` bound to the rows in `$data`, whatever their type.
macro_rules! with_rows {
    ($data:expr, |$rows:ident| $body:expr) => {
        match $data {
            Data::Dense($rows) => $body,
            Data::Bits($rows) => $body,
            Data::Sets($rows) => $body,
            Data::Texts($rows) => $body,
        }
    };
}

/// Points of one metric, in the form that the kernels read.
///
/// Vectors and codes all have one width. A vector that 32-bit arithmetic cannot be trusted with,
/// such as one with a NaN, is refused.
#[derive(Clone, Debug)]
pub struct Points {
    pub(crate) metric: Metric,
    pub(crate) width: Option<usize>,
    pub(crate) data: Data,
}

impl Points {
    /// The squares of larger values could overflow `f32` when they are summed.
    const MAX_MAGNITUDE: f32 = 1e15;

    /// No points yet. With no `width`, the first vector or code sets it.
    pub fn new(metric: Metric, width: Option<usize>) -> Self {
        let data = match metric {
            Metric::Hamming => Data::Bits(Ragged::default()),
            Metric::Jaccard => Data::Sets(Ragged::default()),
            Metric::Edit => Data::Texts(Ragged::default()),
            _ => Data::Dense(Ragged::default()),
        };
        Self {
            metric,
            width,
            data,
        }
    }

    /// The metric.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// The numbers in a vector, or the bytes in a code.
    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// How many points there are.
    pub fn len(&self) -> usize {
        with_rows!(&self.data, |rows| rows.len())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        with_rows!(&self.data, |rows| rows.bytes())
    }

    /// The cost of measuring one pair, as the number of vector items that would take as long.
    pub(crate) fn pair_work(&self) -> f64 {
        match &self.data {
            // The edit distance steps through one text for each 64 characters of the other.
            Data::Texts(rows) => {
                let length = rows.values.len() as f64 / rows.len().max(1) as f64;
                (70.0 * length * (length / 64.0).ceil()).max(4000.0)
            }
            Data::Sets(rows) => {
                (10.0 * rows.values.len() as f64 / rows.len().max(1) as f64).max(200.0)
            }
            Data::Dense(_) | Data::Bits(_) => self.width.unwrap_or(0).max(32) as f64,
        }
    }

    /// Adds a point if it is of this kind and width, and returns whether it was added.
    pub fn push(&mut self, point: &Point) -> bool {
        match point {
            Point::Dense(values) => self.push_dense(values),
            Point::Bits(bytes) => self.push_bits(bytes),
            Point::Set(items) => self.push_set(items),
            Point::Text(text) => self.push_text(text),
        }
    }

    fn admits(&mut self, width: usize) -> bool {
        width > 0 && *self.width.get_or_insert(width) == width
    }

    pub(crate) fn reserve_dense(&mut self, items: usize) {
        if let Data::Dense(rows) = &mut self.data {
            rows.values.reserve(items);
        }
    }

    #[inline(always)]
    pub(crate) fn push_dense<T: Copy + Into<f64>>(&mut self, values: &[T]) -> bool {
        let (true, Data::Dense(rows)) = (self.admits(values.len()), &mut self.data) else {
            return false;
        };
        let scale = match self.metric {
            Metric::Cosine | Metric::Angular => {
                let square = square(values);
                if !(1e-200..1e200).contains(&square) {
                    return false;
                }
                square.sqrt().recip()
            }
            _ => 1.0,
        };
        let narrow = values.iter().map(|&v| (v.into() * scale) as f32);
        let is_safe = narrow
            .clone()
            .fold(true, |all, v| all & (v.abs() <= Self::MAX_MAGNITUDE));
        if is_safe {
            rows.push(narrow);
        }
        is_safe
    }

    /// Adds a vector as it is, such as the mean of some others.
    pub(crate) fn push_unchecked(&mut self, values: impl IntoIterator<Item = f32>) {
        if let Data::Dense(rows) = &mut self.data {
            rows.push(values);
        }
    }

    pub(crate) fn push_bits(&mut self, bytes: &[u8]) -> bool {
        let (true, Data::Bits(rows)) = (self.admits(bytes.len()), &mut self.data) else {
            return false;
        };
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |w, &b| w << 8 | u64::from(b));
        rows.push(bytes.chunks(8).map(word));
        true
    }

    pub(crate) fn push_set(&mut self, items: &[i64]) -> bool {
        let Data::Sets(rows) = &mut self.data else {
            return false;
        };
        let mut items = items.to_vec();
        items.sort_unstable();
        items.dedup();
        rows.push(items);
        true
    }

    pub(crate) fn push_text(&mut self, text: &str) -> bool {
        let Data::Texts(rows) = &mut self.data else {
            return false;
        };
        rows.push(text.chars());
        true
    }

    /// One of the points.
    pub fn get(&self, index: usize) -> Point {
        match &self.data {
            Data::Dense(rows) => Point::Dense(rows.row(index).into()),
            Data::Bits(rows) => {
                let bytes = rows.row(index).iter().flat_map(|word| word.to_le_bytes());
                Point::Bits(bytes.take(self.width.unwrap_or(0)).collect())
            }
            Data::Sets(rows) => Point::Set(rows.row(index).into()),
            Data::Texts(rows) => Point::Text(String::from_iter(rows.row(index)).into()),
        }
    }

    /// The points at `indices`.
    pub fn take(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let mut taken = Self::new(self.metric, self.width);
        taken.extend(self, indices);
        taken
    }

    /// Adds the points at `indices` of `other`, which has the same metric and width.
    pub fn extend(&mut self, other: &Self, indices: impl IntoIterator<Item = usize>) {
        let indices = indices.into_iter();
        self.width = self.width.or(other.width);
        match (&mut self.data, &other.data) {
            (Data::Dense(own), Data::Dense(other)) => own.extend(other, indices),
            (Data::Bits(own), Data::Bits(other)) => own.extend(other, indices),
            (Data::Sets(own), Data::Sets(other)) => own.extend(other, indices),
            (Data::Texts(own), Data::Texts(other)) => own.extend(other, indices),
            _ => unreachable!("points of different kinds"),
        }
    }

    /// The indices of all the points.
    pub fn all(&self) -> Range<usize> {
        0..self.len()
    }

    /// The distance from one of these points to one of `other`, in 64-bit arithmetic.
    pub fn distance(&self, index: usize, other: &Self, other_index: usize) -> f64 {
        match (&self.data, &other.data) {
            (Data::Dense(a), Data::Dense(b)) => {
                let pairs = a.row(index).iter().zip(b.row(other_index));
                let pairs = pairs.map(|(&a, &b)| (f64::from(a), f64::from(b)));
                between_vectors(self.metric, pairs).unwrap_or(f64::NAN)
            }
            (Data::Bits(a), Data::Bits(b)) => {
                let pairs = a.row(index).iter().zip(b.row(other_index));
                pairs.map(|(a, b)| f64::from((a ^ b).count_ones())).sum()
            }
            (Data::Sets(a), Data::Sets(b)) => jaccard(a.row(index), b.row(other_index)),
            (Data::Texts(a), Data::Texts(b)) => {
                Pattern::new(a.row(index)).distance(b.row(other_index)) as f64
            }
            _ => f64::NAN,
        }
    }
}
