use rand::SeedableRng;
use warper_core::{Point, Random};
use warper_vector::Points;
use warper_vector::kernels::{Block, Probe, from_raw, to_raw};

use super::search_estimator::SearchEstimator;

/// Counts the matches in a uniform sample, and scales them up. With every row, it is exact but
/// for rounding at the threshold.
#[derive(Clone, Debug)]
pub struct Sample {
    like: Points,
    block: Block,
    rows: usize,
    weight: f64,
}

impl Sample {
    /// Draws a `share` of `points`.
    pub fn new(points: &Points, share: f64, seed: u64) -> Self {
        let rows = ((points.len() as f64 * share).ceil() as usize).min(points.len());
        let drawn = rand::seq::index::sample(&mut Random::seed_from_u64(seed), points.len(), rows);
        Self {
            like: points.take([]),
            block: Block::new(points, drawn.into_iter()),
            rows,
            weight: points.len() as f64 / rows.max(1) as f64,
        }
    }

    fn query(&self, point: &Point) -> Option<Points> {
        let mut query = self.like.clone();
        query.push(point).then_some(query)
    }

    /// The distance from `point` to each sampled row, to 32-bit precision.
    pub fn distances(&self, point: &Point) -> Option<Vec<f64>> {
        let mut raw = Vec::with_capacity(self.rows);
        let rows = 0..self.rows;
        self.block
            .distances(&[rows], &self.query(point)?, 0, &mut raw);
        Some(
            raw.into_iter()
                .map(|raw| from_raw(self.like.metric(), raw.into()))
                .collect(),
        )
    }
}

impl SearchEstimator for Sample {
    fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        self.join(std::slice::from_ref(point), threshold)
    }

    fn join(&self, points: &[Point], threshold: f64) -> Option<f64> {
        let (mut queries, limit) = (self.like.clone(), to_raw(self.like.metric(), threshold));
        if !points.iter().all(|point| queries.push(point)) {
            return None;
        }
        let mut probes: Vec<_> = queries.all().map(|query| Probe { query, limit }).collect();
        let mut matches = 0.0;
        self.block
            .scan(0..self.rows, &queries, &mut probes, &mut |_, _| {
                matches += 1.0
            });
        Some(matches * self.weight)
    }

    fn bytes(&self) -> usize {
        self.block.bytes()
    }
}

/// Smooths each sampled row's distance with a kernel, so that near misses count for something
/// (Mattig et al., EDBT 2018).
#[derive(Clone, Debug)]
pub struct KernelEstimator(pub Sample);

impl SearchEstimator for KernelEstimator {
    fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        let distances = self.0.distances(point)?;
        let count = distances.len() as f64;
        let mean = distances.iter().sum::<f64>() / count;
        let variance = distances.iter().map(|d| (d - mean).powi(2)).sum::<f64>() / count;
        // The normal reference rule for a distribution function (Azzalini, 1981).
        let bandwidth = (1.587 * variance.sqrt() * count.cbrt().recip()).max(f64::MIN_POSITIVE);
        // A logistic curve of this slope is within 0.01 of the normal distribution.
        let within = |d: &f64| (1.0 + (1.702 * (d - threshold) / bandwidth).exp()).recip();
        Some(distances.iter().map(within).sum::<f64>() * self.0.weight)
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}
