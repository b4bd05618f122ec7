use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::bits;
use super::keys::{Numbers, OrderedNumber, Span, wide_key, with_values};

/// The keys of some rows of one column, as offsets of the fewest bytes that hold them all.
pub struct Packed {
    /// The least and greatest keys. `low > high` if every row is NULL.
    range: Span,
    base: i128,
    offsets: Numbers,
    nulls: Option<NullBuffer>,
}

impl Packed {
    pub fn new(numbers: Numbers, nulls: Option<NullBuffer>) -> Self {
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let range = with_values!(&numbers, |values| key_range(values, nulls.as_ref()));
        let (base, offsets) = match with_values!(&numbers, |values| narrow(values, range)) {
            Some(offsets) => (range.low, offsets),
            None => (0, numbers),
        };
        Self {
            range,
            base,
            offsets,
            nulls,
        }
    }

    /// The given rows, packed afresh.
    pub fn take(&self, rows: &[u32]) -> Self {
        let nulls = self.nulls.as_ref().map(|nulls| {
            BooleanBuffer::collect_bool(rows.len(), |i| nulls.is_valid(rows[i] as usize)).into()
        });
        let mut packed = Self::new(self.offsets.take(rows), nulls);
        for key in [
            &mut packed.range.low,
            &mut packed.range.high,
            &mut packed.base,
        ] {
            *key = key.saturating_add(self.base);
        }
        packed
    }

    /// The keys minus `base`.
    pub fn offsets(&self) -> &Numbers {
        &self.offsets
    }

    /// Those of `spans` that some row may fall in.
    #[inline]
    fn overlapping<'a>(&self, spans: &'a [Span]) -> &'a [Span] {
        let Span { low, high } = self.range;
        if let [span] = spans {
            return &spans[..usize::from((low <= span.high) & (span.low <= high))];
        }
        let spans = &spans[spans.partition_point(|span| span.high < low)..];
        &spans[..spans.partition_point(|span| span.low <= high)]
    }

    #[inline]
    fn within(&self, spans: &[Span]) -> bool {
        matches!(spans, [span] if span.low <= self.range.low && self.range.high <= span.high)
    }
}

fn key_range<T: OrderedNumber>(values: &[T], nulls: Option<&NullBuffer>) -> Span {
    let widen = |(low, high): (T::Key, T::Key), v: &T| (low.min(v.key()), high.max(v.key()));
    let empty = (T::MAX, T::MIN);
    let (low, high) = match nulls {
        Some(nulls) => nulls.valid_indices().map(|i| &values[i]).fold(empty, widen),
        None => bits::vectorized(
            #[inline(always)]
            || values.iter().fold(empty, widen),
        ),
    };
    Span {
        low: low.into(),
        high: high.into(),
    }
}

/// The keys' offsets from the least, if those take fewer bytes than the values.
fn narrow<T: OrderedNumber>(values: &[T], range: Span) -> Option<Numbers> {
    macro_rules! offsets {
        ($variant:ident, $offset:ty) => {{
            let mut offsets = vec![0; values.len()];
            bits::vectorized(
                #[inline(always)]
                || {
                    for (offset, &value) in offsets.iter_mut().zip(values) {
                        *offset = (wide_key(value) as $offset).wrapping_sub(range.low as $offset);
                    }
                },
            );
            Some(Numbers::$variant(offsets.into()))
        }};
    }
    let bits = u128::BITS - range.high.abs_diff(range.low).leading_zeros();
    match bits.div_ceil(8).next_power_of_two() {
        bytes if bytes as usize >= size_of::<T>() => None,
        1 => offsets!(U8, u8),
        2 => offsets!(U16, u16),
        4 => offsets!(U32, u32),
        _ => offsets!(U64, u64),
    }
}

/// A range or set filter, in keys.
pub struct Clause {
    /// A position in [`Block::columns`].
    pub slot: usize,
    pub spans: Vec<Span>,
}

/// A run of rows that fits the CPU's cache.
pub struct Block {
    pub rows: usize,
    pub columns: Vec<Packed>,
}

/// Which rows of a block pass.
pub enum PassingRows {
    None,
    All,
    /// The rows whose bits are set in the caller's mask.
    Some,
}

impl PassingRows {
    /// How many of a block's `rows` pass, given the mask `words` that the selection left.
    #[inline]
    pub fn count(self, rows: usize, words: &[u64]) -> u64 {
        match self {
            Self::None => 0,
            Self::All => rows as u64,
            Self::Some => bits::count(words),
        }
    }
}

impl Block {
    /// The size of the packed columns.
    pub fn bits(&self) -> usize {
        let bytes = |column: &Packed| with_values!(&column.offsets, |keys| keys.inner().len());
        8 * self.columns.iter().map(bytes).sum::<usize>()
    }

    /// Evaluates a conjunction. A column is scanned only if its minimum and maximum do not already
    /// decide its clause.
    #[inline]
    pub fn select(&self, clauses: &[Clause], words: &mut Vec<u64>) -> PassingRows {
        let parts = clauses.iter().map(|clause| {
            let column = &self.columns[clause.slot];
            (column, column.overlapping(&clause.spans))
        });
        if parts.clone().any(|(_, spans)| spans.is_empty()) {
            return PassingRows::None;
        }
        let mut passed = PassingRows::All;
        for (column, spans) in parts {
            let within = column.within(spans);
            if within && column.nulls.is_none() {
                continue;
            }
            if let PassingRows::All = std::mem::replace(&mut passed, PassingRows::Some) {
                bits::fill(words, self.rows);
            }
            if !within {
                column.offsets.retain(column.base, spans, words);
            }
            if let Some(nulls) = &column.nulls {
                bits::intersect(words, nulls.inner());
            }
        }
        passed
    }
}

/// Adds two lists of counts.
pub fn add(mut totals: Vec<u64>, counts: Vec<u64>) -> Vec<u64> {
    totals.iter_mut().zip(counts).for_each(|(a, b)| *a += b);
    totals
}
