//! The kernel for a lone query. Laying a column out would cost more than measuring it, so this
//! reads Arrow's rows where they are, in 64 bits.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type, UInt8Type};
use pulp::{Arch, Simd, WithSimd};
use warper_core::Metric;

use super::{Block, Probe};
use crate::decode::Lists;
use crate::sums::{square, sum};
use crate::{Decoded, Result};

/// The least and the most that a raw distance can be.
type Bounds = [f64; 2];

const UNKNOWN: Bounds = [f64::NEG_INFINITY, f64::INFINITY];

/// An absolute error that allows for terms that underflow.
const TINY: f64 = 1e-280;

/// Sums in this range have not overflowed, and squared lengths in it have a direction.
const SAFE_RANGE: std::ops::Range<f64> = 1e-100..1e100;

/// Bounds on the distance from the one value of `point` to each row of `column`. Nothing is known
/// of a row that is NULL or [irregular](Decoded::irregular).
pub fn bounds_from(metric: Metric, point: &dyn Array, column: &dyn Array) -> Result<Vec<Bounds>> {
    let mut bounds = vec![UNKNOWN; column.len()];
    let query = Decoded::new(point, metric, None)?.points;
    if query.is_empty() {
        return Ok(bounds);
    }
    if matches!(metric, Metric::Hamming | Metric::Jaccard | Metric::Edit) {
        let Decoded { points, rows, .. } = Decoded::new(column, metric, query.width)?;
        let probe = Probe {
            query: 0,
            limit: f64::INFINITY,
        };
        Block::of(&points).scan(points.all(), &query, &mut [probe], &mut |_, hit| {
            bounds[rows[hit.row] as usize] = [hit.raw - hit.error, hit.raw + hit.error];
        });
        return Ok(bounds);
    }
    let query = cast(&Lists::of(point).items, &DataType::Float64)?;
    let query = query.as_primitive::<Float64Type>().values();
    let mut lists = Lists::of(column);
    match lists.items.data_type() {
        DataType::Float32 => of_vectors::<Float32Type>(metric, query, &lists, &mut bounds),
        DataType::UInt8 => of_vectors::<UInt8Type>(metric, query, &lists, &mut bounds),
        _ => {
            lists.items = cast(&lists.items, &DataType::Float64)?;
            of_vectors::<Float64Type>(metric, query, &lists, &mut bounds)
        }
    }
    if let Some(valid) = column.nulls() {
        (!valid.inner())
            .set_indices()
            .for_each(|row| bounds[row] = UNKNOWN);
    }
    Ok(bounds)
}

fn of_vectors<T>(metric: Metric, query: &[f64], lists: &Lists, bounds: &mut [Bounds])
where
    T: ArrowPrimitiveType<Native: Into<f64>>,
{
    Arch::new().dispatch(Scan {
        metric,
        query,
        lists,
        items: lists.items.as_primitive::<T>().values(),
        bounds,
    })
}

struct Scan<'a, T> {
    metric: Metric,
    query: &'a [f64],
    lists: &'a Lists,
    items: &'a [T],
    bounds: &'a mut [Bounds],
}

impl<T: Copy + Into<f64>> WithSimd for Scan<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let query = self.query;
        // Allow one rounding per term, both here and in the exact distance function, plus a margin.
        let rounding = (query.len() as f64 + 16.0) * 4.0 * f64::EPSILON;
        let query_square = square(query);
        for (row, bounds) in self.bounds.iter_mut().enumerate() {
            let Some(range) = self.lists.range(row).filter(|r| r.len() == query.len()) else {
                continue;
            };
            let vector = &self.items[range];
            // The error is in proportion to `scale`.
            let (raw, scale) = match self.metric {
                Metric::Manhattan => {
                    let raw = sum(simd, query, vector, |q, x| (q - x).abs());
                    (raw, raw)
                }
                Metric::InnerProduct => (
                    -sum(simd, query, vector, |q, x| q * x),
                    sum(simd, query, vector, |q, x| (q * x).abs()),
                ),
                Metric::Cosine | Metric::Angular => {
                    let square = sum(simd, query, vector, |_, x| x * x);
                    if !(SAFE_RANGE.contains(&square) && SAFE_RANGE.contains(&query_square)) {
                        continue;
                    }
                    let product = sum(simd, query, vector, |q, x| q * x);
                    (2.0 - 2.0 * product / (square * query_square).sqrt(), 4.0)
                }
                _ => {
                    let raw = sum(simd, query, vector, |q, x| (q - x) * (q - x));
                    (raw, raw)
                }
            };
            let error = rounding * scale + TINY;
            if raw.abs() + scale < SAFE_RANGE.end {
                *bounds = [raw - error, raw + error];
            }
        }
    }
}
