use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use pulp::{Arch, Simd, WithSimd};

use super::VectorSketch;
use crate::Points;

/// The distances at which a model predicts, in standard deviations from the near rows' mean.
const KNOT_PLACES: [f32; KNOTS] = [
    -4.5, -3.2, -2.4, -1.8, -1.3, -0.8, -0.3, 0.2, 0.7, 1.2, 1.8, 2.8,
];
pub const KNOTS: usize = 12;

/// The network's inputs: four counts at each knot, and four numbers about the whole query.
pub const FEATURES: usize = 4 * KNOTS + 4;

/// A segment's number fits this many bits, since a sketch has at most 2,048.
const SEGMENT_BITS: u32 = 11;

/// The last segment is cut short to bound the work, but not below this many rows in all. They take
/// microseconds, and a small column's far sample is too thin to stand for the rest of a segment.
const UNCUT_ROWS: usize = 900;

/// The raw distances from one query. Nothing here depends on a threshold.
pub struct QueryDistances<'a> {
    sketch: &'a VectorSketch,
    /// The distances to each centre, then each far row, then each near row. A far row that is also
    /// a near row gets an infinite distance, so that it is not counted twice.
    distances: Vec<f32>,
    near_ranges: Vec<Range<usize>>,
    /// The distances to the nearest centre, and to the last centre whose segment was measured.
    reach: [f32; 2],
    /// How many points each far row stands for.
    pub far_weight: f64,
}

/// The distances at which the network predicts, and its inputs.
pub struct Knots {
    pub raw: [f32; KNOTS],
    /// For each knot, the logarithm of one more than the number of near rows within it.
    pub log_near: [f32; KNOTS],
    pub features: [f32; FEATURES],
}

impl<'a> QueryDistances<'a> {
    pub fn new(sketch: &'a VectorSketch, queries: &Points, query: usize) -> Self {
        let (segments, far) = (sketch.segments.rows.len(), sketch.far_rows.len());
        let mut distances = Vec::with_capacity(segments + far + 2 * sketch.near_rows);
        sketch.centres.distances(
            &[sketch.segments.centres.all()],
            queries,
            query,
            &mut distances,
        );
        sketch.far.distances(
            std::slice::from_ref(&(0..far)),
            queries,
            query,
            &mut distances,
        );

        let (centres, far_distances) = distances.split_at_mut(segments);
        let mut ranks = ranks(centres);
        let (mut near_ranges, mut near, mut far_left) = (Vec::with_capacity(16), 0, far);
        let mut reach = [f32::INFINITY; 2];
        while near < sketch.near_rows.min(sketch.len()) {
            let least = Arch::new().dispatch(
                #[inline(always)]
                || ranks.iter().copied().fold(i32::MAX, i32::min),
            );
            let segment = (least & ((1 << SEGMENT_BITS) - 1)) as usize;
            ranks[segment] = i32::MAX;
            reach = [reach[0].min(centres[segment]), centres[segment]];
            let rows = &sketch.segments.rows[segment];
            let rows = rows.start
                ..rows
                    .end
                    .min(rows.start + sketch.near_rows.max(UNCUT_ROWS) - near);
            let [first, end] = [rows.start, rows.end].map(|row| sketch.far_before(row));
            far_left -= end - first;
            far_distances[first..end].fill(f32::INFINITY);
            near += rows.len();
            near_ranges.push(rows);
        }
        sketch
            .segments
            .block
            .distances(&near_ranges, queries, query, &mut distances);
        let far_weight =
            sketch.sampled.weight * (sketch.len() - near) as f64 / far_left.max(1) as f64;
        Self {
            sketch,
            distances,
            near_ranges,
            reach,
            far_weight,
        }
    }

    fn parts(&self) -> [&[f32]; 3] {
        let (centres, rest) = self.distances.split_at(self.sketch.segments.rows.len());
        let (far, near) = rest.split_at(self.sketch.far_rows.len());
        [centres, far, near]
    }

    pub fn near(&self) -> &[f32] {
        self.parts()[2]
    }

    /// The longest distance that was measured.
    pub fn farthest(&self) -> f32 {
        let measured = self
            .distances
            .iter()
            .filter(|distance| distance.is_finite());
        measured.copied().fold(0.0, f32::max)
    }

    /// For each distance in [`Self::near`], its row in the sketch.
    pub fn near_rows(&self) -> impl Iterator<Item = usize> {
        self.near_ranges.iter().cloned().flatten()
    }

    /// How many near rows, and how many far rows, are within `raw`.
    pub fn hits(&self, raw: f32) -> [f64; 2] {
        let [_, far, near] = self.parts();
        [near, far].map(|distances| within(distances, [raw])[0].into())
    }

    /// The fraction of the matches within `raw` that are among `passing`. There are about `rows`
    /// matches, and `passing` is the fraction `overall` of all rows.
    pub fn share_among(&self, raw: f32, rows: f64, passing: &BooleanBuffer, overall: f64) -> f64 {
        // The matches among some rows, and the fraction of them that pass. `prior` has the weight
        // of one match.
        let tally = |rows: &mut dyn Iterator<Item = usize>, distances: &[f32], prior: f64| {
            let (mut matches, mut passed) = (0.0, 0.0);
            for (row, _) in rows
                .zip(distances)
                .filter(|(_, distance)| **distance <= raw)
            {
                matches += 1.0;
                passed += f64::from(passing.value(row));
            }
            (matches, (passed + prior) / (matches + 1.0))
        };
        let [_, far, near] = self.parts();
        let (seen, of_near) = tally(&mut self.near_rows(), near, overall);
        // Matches in other segments are less like the query, and more like any row.
        let far_rows = &mut self.sketch.far_rows.iter().copied();
        let (_, of_far) = tally(far_rows, far, of_near.midpoint(overall));
        let near_part = (seen * self.sketch.sampled.weight / rows.max(1.0)).min(1.0);
        near_part * of_near + (1.0 - near_part) * of_far
    }

    pub fn knots(&self) -> Knots {
        let [centres, far, near] = self.parts();
        let (mean, spread) = Arch::new().dispatch(
            #[inline(always)]
            || {
                let mean = average(near, |d| d);
                (mean, average(near, |d| (d - mean) * (d - mean)).sqrt())
            },
        );
        let spread = spread.max(1e-3 * mean.abs()).max(f32::MIN_POSITIVE);
        let raw = KNOT_PLACES.map(|place| mean + place * spread);
        // Matches in the last segments that were measured hint at more in the next ones.
        let (first, last) = near.split_at(near.len() / 2);
        let mut counts = [centres, far, first, last].map(|distances| within(distances, raw));
        counts[2] = std::array::from_fn(|knot| counts[2][knot] + counts[3][knot]);
        let logs = counts.map(|counts| counts.map(log_count));
        let logs = logs.as_flattened();
        let place = |distance: f32| ((distance - mean) / spread).clamp(-8.0, 8.0) / 2.0;
        let whole = [
            place(self.reach[0]),
            place(self.reach[1]),
            place(0.0),
            (self.near_ranges.len() as f32).ln() - 2.0,
        ];
        Knots {
            raw,
            log_near: std::array::from_fn(|knot| logs[2 * KNOTS + knot]),
            // Log counts run to about 7, and networks like inputs near 0.
            features: std::array::from_fn(|at| {
                logs.get(at)
                    .map_or_else(|| whole[at - logs.len()], |log| log / 2.0 - 1.0)
            }),
        }
    }
}

/// Integers that sort as the distances nearly do, each with its position in its low bits.
fn ranks(distances: &[f32]) -> Vec<i32> {
    let mut ranks = vec![0; distances.len()];
    Arch::new().dispatch(
        #[inline(always)]
        || {
            for (at, (rank, distance)) in ranks.iter_mut().zip(distances).enumerate() {
                let bits = distance.to_bits() as i32;
                let ordered = bits ^ ((bits >> 31) as u32 >> 1) as i32;
                *rank = ordered >> SEGMENT_BITS << SEGMENT_BITS | at as i32;
            }
        },
    );
    ranks
}

/// Within 0.06 of `ln(1 + count)`, from the bits of the float. A network needs no better.
fn log_count(count: f32) -> f32 {
    let log2 = ((count + 1.0).to_bits() - 1_f32.to_bits()) as f32 / (1 << 23) as f32;
    log2 * std::f32::consts::LN_2
}

/// How many of the distances are within each limit.
fn within<const N: usize>(distances: &[f32], limits: [f32; N]) -> [f32; N] {
    struct Within<'a, const N: usize>(&'a [f32], [f32; N]);

    impl<const N: usize> WithSimd for Within<'_, N> {
        type Output = [f32; N];

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> [f32; N] {
            let (whole, rest) = S::as_simd_f32s(self.0);
            let mut last = [f32::INFINITY; 16];
            last[..rest.len()].copy_from_slice(rest);
            let mut counts = [simd.splat_f32s(0.0); N];
            for part in [whole, &S::as_simd_f32s(&last).0[..1]] {
                for &distances in part {
                    for (count, limit) in counts.iter_mut().zip(self.1) {
                        let passes =
                            simd.less_than_or_equal_f32s(distances, simd.splat_f32s(limit));
                        *count = simd.select_f32s(
                            passes,
                            simd.add_f32s(*count, simd.splat_f32s(1.0)),
                            *count,
                        );
                    }
                }
            }
            let mut sums = [0.0; N];
            for (sum, counts) in sums.iter_mut().zip(counts) {
                *sum = simd.reduce_sum_f32s(counts);
            }
            sums
        }
    }

    Arch::new().dispatch(Within(distances, limits))
}

#[inline(always)]
fn average(values: &[f32], of: impl Fn(f32) -> f32) -> f32 {
    // Separate sums let the compiler use SIMD, since it may not reorder a single sum of floats.
    let (chunks, rest) = values.as_chunks::<32>();
    let mut sums = [0.0; 32];
    for chunk in chunks {
        sums.iter_mut()
            .zip(chunk)
            .for_each(|(sum, &value)| *sum += of(value));
    }
    let sum = sums.into_iter().chain(rest.iter().map(|&value| of(value)));
    sum.sum::<f32>() / values.len() as f32
}
