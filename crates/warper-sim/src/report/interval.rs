//! How far a figure could be off, had other queries and seeds been drawn: a bootstrap.
//!
//! A query is resampled with its measured times, so the interval holds their noise too.

use rand::RngExt;
use serde::Serialize;

use crate::quantile::quantile;
use crate::world::random;

/// Enough to place a bound within a twentieth of the interval's width.
const RESAMPLES: usize = 500;

/// The share of resamples that lie beyond each bound.
const TAIL: f64 = 0.05;

/// A figure and its 90% interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Interval {
    /// What the run itself gave.
    pub measured: f64,
    /// The 5% bound.
    pub low: f64,
    /// The 95% bound.
    pub high: f64,
}

impl Interval {
    /// A figure that does not depend on timing, and so has no interval.
    pub(super) fn exact(measured: f64) -> Self {
        Self {
            measured,
            low: measured,
            high: measured,
        }
    }

    /// `figure` gives the value in the resample with a given number, and `None` past the last one.
    /// Number 0 is the run itself.
    pub(super) fn of(figure: impl Fn(usize) -> Option<f64>) -> Option<Self> {
        let mut values = Vec::from_iter((0..=RESAMPLES).map_while(figure));
        let measured = *values.first()?;
        // Interpolating an infinite ratio would give NaN.
        values.iter_mut().for_each(|v| *v = v.min(f64::MAX));
        let at = |share| quantile(values.iter().copied(), share);
        Some(Self {
            measured,
            low: at(TAIL)?.min(measured),
            high: at(1.0 - TAIL)?.max(measured),
        })
    }
}

/// How often each seed and each query is drawn, in the run itself and then in each resample.
pub struct Resamples(Vec<[Vec<f64>; 2]>);

impl Resamples {
    pub fn new(seeds: usize, queries: usize) -> Self {
        let draw = |resample: usize, kind: &str, count: usize| {
            let (mut drawn, mut random) = (vec![0.0; count], random((kind, resample)));
            for each in 0..count {
                let chosen = random.random_range(0..count);
                drawn[if resample == 0 { each } else { chosen }] += 1.0;
            }
            drawn
        };
        let both = |at| [draw(at, "seeds", seeds), draw(at, "queries", queries)];
        Self((0..=RESAMPLES).map(both).collect())
    }

    /// For each resample, the sum over its queries of the mean over its seeds.
    pub fn sums(&self, by_seed_and_query: &[Vec<f64>]) -> Vec<f64> {
        let sum = |[seeds, queries]: &[Vec<f64>; 2]| {
            let of_seed = |own: &Vec<f64>| own.iter().zip(queries).map(|(v, n)| v * n).sum::<f64>();
            let weighted = by_seed_and_query.iter().map(of_seed).zip(seeds);
            weighted.map(|(sum, n)| sum * n).sum::<f64>() / seeds.len() as f64
        };
        self.0.iter().map(sum).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(values: &[Vec<f64>]) -> [f64; 3] {
        let sums = Resamples::new(values.len(), values[0].len()).sums(values);
        let found = Interval::of(|at| sums.get(at).copied()).unwrap();
        [found.low, found.measured, found.high]
    }

    #[test]
    fn a_sum_is_unsure_if_one_query_or_one_seed_makes_it() {
        assert_eq!(interval(&[vec![1.0; 50], vec![1.0; 50]]), [50.0; 3]);
        let mut one_query = vec![0.0; 50];
        one_query[7] = 50.0;
        let [low, measured, high] = interval(&[one_query]);
        assert!((low, measured) == (0.0, 50.0) && high >= 100.0);
        let one_seed = [vec![2.0; 50], vec![0.0; 50]];
        assert_eq!(interval(&one_seed), [0.0, 50.0, 100.0]);
    }
}
