//! Measures from queries to many points at once.
//!
//! Distances here are *raw*: in the units of [`to_raw`](crate::distance::to_raw).
//!
//! `Block` lays points out and scans them for a `Probe`. `panels` is its kernel for vectors, and
//! `lone` serves a single query without a layout.

mod lone;
mod panels;
mod probe;

use std::ops::Range;

pub use lone::bounds_from;
use panels::Panels;
pub use probe::{Hit, Probe};

use crate::Points;
use crate::distance::jaccard;
use crate::edit::Pattern;
use crate::points::Data;

/// Points laid out to be scanned.
#[derive(Clone, Debug)]
pub enum Block {
    /// Vectors of floats.
    Floats(Panels<f32>),
    /// Vectors whose items are all whole numbers from 0 to 255.
    Bytes(Panels<u8>),
    /// Codes, sets or strings. Each set also has a signature: a word with a bit set for each item.
    Other(Points, Vec<u64>),
}

impl Block {
    /// The points at `order`, in that order.
    pub fn new(points: &Points, order: impl ExactSizeIterator<Item = usize>) -> Self {
        let width = points.width.unwrap_or(1);
        match &points.data {
            Data::Dense(rows) if rows.are_bytes() => Self::Bytes(Panels::new(
                points.metric,
                width,
                order.map(|i| rows.row(i)),
                |v| v as u8,
            )),
            Data::Dense(rows) => Self::Floats(Panels::new(
                points.metric,
                width,
                order.map(|i| rows.row(i)),
                |v| v,
            )),
            Data::Sets(rows) => {
                let order: Vec<_> = order.collect();
                let signatures = order.iter().map(|&i| signature(rows.row(i))).collect();
                Self::Other(points.take(order), signatures)
            }
            _ => Self::Other(points.take(order), Vec::new()),
        }
    }

    /// All of `points`, in their own order.
    pub fn of(points: &Points) -> Self {
        Self::new(points, points.all())
    }

    /// The memory that the block holds.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Floats(panels) => panels.bytes(),
            Self::Bytes(panels) => panels.bytes(),
            Self::Other(points, signatures) => points.bytes() + size_of_val(&signatures[..]),
        }
    }

    /// Adds the point at `row` to `points`.
    pub fn copy_to(&self, row: usize, points: &mut Points) {
        match self {
            Self::Floats(panels) => points.push_unchecked(panels.vector(row)),
            Self::Bytes(panels) => points.push_unchecked(panels.vector(row)),
            Self::Other(own, _) => points.extend(own, [row]),
        }
    }

    /// Calls `emit` with every row that may be within a probe's limit, which `emit` may lower.
    pub fn scan(
        &self,
        rows: Range<usize>,
        queries: &Points,
        probes: &mut [Probe],
        emit: &mut dyn FnMut(&mut Probe, Hit),
    ) {
        self.scan_within(rows, None, queries, probes, emit);
    }

    /// Like [`Self::scan`], but each of `rows` may have a limit too, which is added to the probes'.
    pub fn scan_within(
        &self,
        rows: Range<usize>,
        row_limits: Option<&[f32]>,
        queries: &Points,
        probes: &mut [Probe],
        emit: &mut dyn FnMut(&mut Probe, Hit),
    ) {
        match (self, &queries.data) {
            (Self::Floats(panels), Data::Dense(queries)) => {
                panels.scan(rows, row_limits, queries, probes, emit)
            }
            (Self::Bytes(panels), Data::Dense(queries)) => {
                panels.scan(rows, row_limits, queries, probes, emit)
            }
            _ => {
                let own = |row: usize| row_limits.map_or(0.0, |l| f64::from(l[row - rows.start]));
                let most = rows.clone().map(own).fold(f64::NEG_INFINITY, f64::max);
                // Only a Jaccard distance is not a whole number, and it is at most 1.
                let is_ratio = matches!(queries.data, Data::Sets(_));
                let error = if is_ratio { f32::EPSILON.into() } else { 0.0 };
                let mut distances = Vec::with_capacity(rows.len());
                for probe in probes {
                    distances.clear();
                    let widest = Probe {
                        limit: probe.limit + most,
                        ..*probe
                    };
                    self.measure(std::slice::from_ref(&rows), queries, widest, &mut distances);
                    for (row, raw) in rows.clone().zip(distances.iter().copied().map(f64::from)) {
                        if raw - error <= probe.limit + own(row) {
                            emit(probe, Hit { row, raw, error });
                        }
                    }
                }
            }
        }
    }

    /// Appends the raw distance to each row in `ranges`, rounded down by its error.
    pub fn distances(
        &self,
        ranges: &[Range<usize>],
        queries: &Points,
        query: usize,
        out: &mut Vec<f32>,
    ) {
        self.measure(
            ranges,
            queries,
            Probe {
                query,
                limit: f64::INFINITY,
            },
            out,
        );
    }

    /// Like [`Self::distances`], but a distance beyond the probe's limit may be reported as any
    /// value beyond that limit.
    fn measure(&self, ranges: &[Range<usize>], queries: &Points, probe: Probe, out: &mut Vec<f32>) {
        let rows = ranges.iter().cloned().flatten();
        match (self, &queries.data) {
            (Self::Floats(panels), Data::Dense(q)) => {
                panels.distances(ranges, q.row(probe.query), out)
            }
            (Self::Bytes(panels), Data::Dense(q)) => {
                panels.distances(ranges, q.row(probe.query), out)
            }
            (Self::Other(points, signatures), _) => match (&points.data, &queries.data) {
                (Data::Bits(codes), Data::Bits(q)) => {
                    let query = q.row(probe.query);
                    for range in ranges {
                        let words = range.start * query.len()..range.end * query.len();
                        hamming(query, &codes.values[words], out);
                    }
                }
                (Data::Sets(sets), Data::Sets(q)) => {
                    let query = q.row(probe.query);
                    let bits = signature(query);
                    out.extend(rows.map(|row| match signatures[row] & bits {
                        0 if bits != 0 => 1.0,
                        _ => jaccard(query, sets.row(row)) as f32,
                    }));
                }
                (Data::Texts(texts), Data::Texts(q)) => {
                    let query = q.row(probe.query);
                    let mut pattern = Pattern::new(query);
                    out.extend(rows.map(|row| {
                        let gap = texts.row(row).len().abs_diff(query.len());
                        let too_far = gap as f64 > probe.limit;
                        (if too_far {
                            gap
                        } else {
                            pattern.distance(texts.row(row))
                        }) as f32
                    }));
                }
                _ => unreachable!("points of different kinds"),
            },
            _ => unreachable!("points of different kinds"),
        }
    }
}

fn hamming(query: &[u64], codes: &[u64], out: &mut Vec<f32>) {
    let start = out.len();
    out.resize(start + codes.len() / query.len(), 0.0);
    let out = &mut out[start..];
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || match query {
            [word] => {
                for (distance, code) in out.iter_mut().zip(codes) {
                    *distance = (word ^ code).count_ones() as f32;
                }
            }
            _ => {
                for (distance, code) in out.iter_mut().zip(codes.chunks_exact(query.len())) {
                    let bits = query.iter().zip(code).map(|(a, b)| (a ^ b).count_ones());
                    *distance = bits.sum::<u32>() as f32;
                }
            }
        },
    );
}

/// Sets whose signatures share no bit share no item.
fn signature(items: &[i64]) -> u64 {
    // Fibonacci hashing.
    let bit = |item: i64| 1 << ((item as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58);
    items.iter().fold(0, |bits, &item| bits | bit(item))
}
