use std::collections::BTreeMap;

use nalgebra::{DMatrix, DVector};
use rand::seq::SliceRandom;

use crate::Random;

/// The paper's k and m: principal components kept, and bins along each.
const COMPONENTS: usize = 10;
const BINS: usize = 3;

/// The components for the test in `differs`. A handful of arrivals can fill 27 buckets, but not the
/// paper's 59,049.
const TEST_COMPONENTS: usize = 3;

/// The random splits in `differs`. They alone would raise a false alarm once in 100 tests, and the
/// margin makes that rarer.
const TEST_SPLITS: usize = 99;
const TEST_MARGIN: f64 = 1.1;

/// The leading principal components of some feature rows.
#[derive(Clone, Debug)]
pub struct Projection {
    mean: DVector<f32>,
    axes: DMatrix<f32>,
}

impl Projection {
    /// Finds up to `components` axes, or `None` if there are no rows.
    pub fn fit<'a>(
        rows: impl IntoIterator<Item = &'a Vec<f32>>,
        components: usize,
    ) -> Option<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let values = rows.iter().flat_map(|row| row.iter());
        let values = values.map(|v| if v.is_finite() { *v } else { 0.0 });
        let mut data = DMatrix::from_iterator(rows.first()?.len(), rows.len(), values);
        let mean = data.column_mean();
        data.column_iter_mut().for_each(|mut row| row -= &mean);
        let eigen = (&data * data.transpose()).cast::<f64>().symmetric_eigen();
        let mut order: Vec<_> = (0..mean.len()).collect();
        order.sort_by(|a, b| eigen.eigenvalues[*b].total_cmp(&eigen.eigenvalues[*a]));
        order.truncate(components);
        let axes = eigen.eigenvectors.select_columns(&order).cast();
        Some(Self { mean, axes })
    }

    /// A row's coordinates along the axes.
    pub fn project(&self, row: &[f32]) -> Vec<f32> {
        let centred = DVector::from_column_slice(row) - &self.mean;
        self.axes.tr_mul(&centred).data.into()
    }
}

/// The paper's delta-js: the Jensen-Shannon divergence of two workloads' features, from 0 to 1.
pub fn workload_distance(one: &[Vec<f32>], other: &[Vec<f32>]) -> f64 {
    let buckets = buckets(one, other, COMPONENTS);
    let (one, other) = buckets.split_at(one.len());
    divergence(one, other)
}

/// Whether two workloads are clearly further apart than random splits of their rows are.
pub fn differs(one: &[Vec<f32>], other: &[Vec<f32>], random: &mut Random) -> bool {
    if one.is_empty() || other.is_empty() {
        return false;
    }
    let mut buckets = buckets(one, other, TEST_COMPONENTS);
    let distance = |buckets: &[usize]| divergence(&buckets[..one.len()], &buckets[one.len()..]);
    let observed = distance(&buckets);
    (0..TEST_SPLITS).all(|_| {
        buckets.shuffle(random);
        TEST_MARGIN * distance(&buckets) < observed
    })
}

/// Each row's cell in a grid over the principal components of all of them.
fn buckets(one: &[Vec<f32>], other: &[Vec<f32>], components: usize) -> Vec<usize> {
    let Some(projection) = Projection::fit(one.iter().chain(other), components) else {
        return Vec::new();
    };
    let points: Vec<_> = one
        .iter()
        .chain(other)
        .map(|row| projection.project(row))
        .collect();
    let mut buckets = vec![0; points.len()];
    for axis in 0..projection.axes.ncols() {
        let along = || points.iter().map(|point| point[axis]);
        let (min, max) = (along().fold(0.0, f32::min), along().fold(0.0, f32::max));
        // An axis along which the rows do not vary holds only rounding errors.
        let step = ((max - min) / BINS as f32).max(1e-4);
        for (bucket, value) in buckets.iter_mut().zip(along()) {
            *bucket = *bucket * BINS + (((value - min) / step) as usize).min(BINS - 1);
        }
    }
    buckets
}

fn divergence(one: &[usize], other: &[usize]) -> f64 {
    let mut shares = BTreeMap::<usize, [f64; 2]>::new();
    for (side, buckets) in [one, other].into_iter().enumerate() {
        for bucket in buckets {
            shares.entry(*bucket).or_default()[side] += 1.0 / buckets.len() as f64;
        }
    }
    let term = |p: f64, q: f64| {
        if p > 0.0 {
            p * (2.0 * p / (p + q)).log2()
        } else {
            0.0
        }
    };
    shares
        .values()
        .map(|&[p, q]| (term(p, q) + term(q, p)) / 2.0)
        .sum()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn separates_shifted_workloads_but_not_samples_of_one() {
        let mut random = Random::seed_from_u64(3);
        let mut cloud = |rows: usize, centre: f32| -> Vec<Vec<f32>> {
            let row = |_| (0..4).map(|_| centre + random.random::<f32>()).collect();
            (0..rows).map(row).collect()
        };
        let (past, same, shifted) = (cloud(500, 0.0), cloud(20, 0.0), cloud(20, 5.0));
        assert!(workload_distance(&past, &past) < 1e-9);
        assert!(workload_distance(&past, &shifted) > 0.999);
        assert!(differs(&shifted, &past, &mut random));
        assert!(!differs(&same, &past, &mut random));
    }
}
