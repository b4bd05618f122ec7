//! Groups points by k-means, so that near ones are stored together.

use std::ops::Range;

use rayon::prelude::*;
use warper_core::Metric;

use crate::Points;
use crate::kernel::{Block, Probe};
use crate::points::Data;

/// Rounds of k-means. More rounds do not improve the estimates.
const ROUNDS: usize = 6;

/// Training points per centre in the rounds before the last; about the minimum that FAISS asks for.
const TRAINING_POINTS: usize = 40;

/// How many points one parallel task assigns to centres. Arbitrary.
const TASK_POINTS: usize = 384;

/// Called between the steps of a clustering. If it returns false, the clustering stops early and
/// its segments must not be used.
pub type ShouldContinue<'a> = &'a (dyn Fn() -> bool + Sync);

/// Points, each in the segment of its nearest centre.
#[derive(Clone, Debug)]
pub struct Segments {
    /// The centre of each segment.
    pub centres: Points,
    /// The points, segment after segment.
    pub block: Block,
    /// The index that each row of the block had among the points.
    pub order: Vec<u32>,
    /// Each segment's rows of the block. None is empty.
    pub rows: Vec<Range<usize>>,
    /// An upper bound on the raw distance from each centre to its points.
    pub radii: Vec<f64>,
}

impl Segments {
    /// Finds about `count` centres, and groups the points around them.
    pub fn cluster_while(points: &Points, count: usize, should_continue: ShouldContinue) -> Self {
        let mut centres = points.take(spaced(points.len(), count));
        // Sets and strings have no mean, so some of them serve as the centres.
        if matches!(points.data, Data::Dense(_) | Data::Bits(_)) {
            let sample = points.take(spaced(points.len(), count * TRAINING_POINTS));
            for _ in 0..ROUNDS {
                let nearest = nearest(&sample, &centres, should_continue);
                centres = means(&sample, &groups(&nearest, centres.len()));
            }
        }
        Self::around(points, &centres, should_continue)
    }

    /// Groups the points around centres that are given. Centres with no point are dropped.
    pub fn around(points: &Points, centres: &Points, should_continue: ShouldContinue) -> Self {
        let nearest = nearest(points, centres, should_continue);
        let groups = groups(&nearest, centres.len());
        let used = || {
            groups
                .iter()
                .enumerate()
                .filter(|(_, group)| !group.is_empty())
        };
        let order = groups.concat();
        let radius = |group: &[u32]| {
            group
                .iter()
                .map(|&i| nearest[i as usize].1)
                .fold(0.0, f64::max)
        };
        let range = |start: &mut usize, (_, group): (usize, &Vec<u32>)| {
            *start += group.len();
            Some(*start - group.len()..*start)
        };
        Self {
            centres: centres.take(used().map(|(centre, _)| centre)),
            block: Block::new(points, order.iter().map(|&i| i as usize)),
            rows: used().scan(0, range).collect(),
            radii: used().map(|(_, group)| radius(group)).collect(),
            order,
        }
    }

    /// The points in some rows of the block.
    pub fn points(&self, rows: impl IntoIterator<Item = usize>) -> Points {
        let mut points = self.centres.take([]);
        (rows.into_iter()).for_each(|row| self.block.copy_to(row, &mut points));
        points
    }

    /// The memory that the segments hold.
    pub fn bytes(&self) -> usize {
        let each = size_of::<Range<usize>>() + size_of::<f64>();
        self.centres.bytes()
            + self.block.bytes()
            + size_of_val(&self.order[..])
            + each * self.rows.len()
    }

    /// If a query's raw distance from a segment's centre exceeds this, no point of the segment is
    /// within `raw` of the query.
    pub fn reach(&self, segment: usize, raw: f64) -> f64 {
        let (radius, metric) = (self.radii[segment], self.centres.metric);
        match metric {
            // The inner product has no triangle inequality.
            Metric::InnerProduct => f64::INFINITY,
            _ if crate::distance::is_squared(metric) => {
                (raw.max(0.0).sqrt() + radius.sqrt()).powi(2)
            }
            _ => raw + radius,
        }
    }
}

/// Up to `count` indices below `len`, evenly spaced.
pub fn spaced(len: usize, count: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
    let count = count.min(len);
    (0..count).map(move |i| (2 * i + 1) * len / (2 * count))
}

/// Each point's nearest centre, and an upper bound on its raw distance.
fn nearest(points: &Points, centres: &Points, should_continue: ShouldContinue) -> Vec<(u32, f64)> {
    let mut centres = centres.clone();
    if centres.metric == Metric::InnerProduct {
        centres.metric = Metric::Euclidean;
    }
    let block = Block::of(&centres);
    let mut nearest = vec![(0, f64::INFINITY); points.len()];
    nearest
        .par_chunks_mut(TASK_POINTS)
        .enumerate()
        .for_each(|(task, nearest)| {
            if !should_continue() {
                return;
            }
            let first = task * TASK_POINTS;
            let probe = |query| Probe {
                query,
                limit: f64::INFINITY,
            };
            let mut probes: Vec<_> = (first..first + nearest.len()).map(probe).collect();
            block.scan(centres.all(), points, &mut probes, &mut |probe, hit| {
                if hit.raw < probe.limit {
                    probe.limit = hit.raw;
                    nearest[probe.query - first] = (hit.row as u32, hit.raw + hit.error);
                }
            });
        });
    nearest
}

fn groups(nearest: &[(u32, f64)], centres: usize) -> Vec<Vec<u32>> {
    let mut groups = vec![Vec::new(); centres];
    for (point, (centre, _)) in nearest.iter().enumerate() {
        groups[*centre as usize].push(point as u32);
    }
    groups
}

/// The mean of each group that is not empty. For codes, each bit is the majority's.
fn means(points: &Points, groups: &[Vec<u32>]) -> Points {
    let mut means = Points::new(points.metric, points.width);
    let width = points.width.unwrap_or(0);
    let whole = matches!(&points.data, Data::Dense(rows) if rows.are_bytes());
    for group in groups.iter().filter(|group| !group.is_empty()) {
        match &points.data {
            Data::Dense(rows) => {
                let mut sums = vec![0.0; width];
                for &point in group {
                    sums.iter_mut()
                        .zip(rows.row(point as usize))
                        .for_each(|(s, v)| *s += v);
                }
                // If all items are bytes, the centres are rounded to bytes too, which scan faster.
                let mean = sums.into_iter().map(|sum| sum / group.len() as f32);
                means.push_unchecked(mean.map(|mean| if whole { mean.round() } else { mean }));
            }
            Data::Bits(rows) => {
                let has = |point: &&u32, bit: usize| {
                    rows.row(**point as usize)[bit / 64] >> (bit % 64) & 1 == 1
                };
                let most =
                    |bit| u8::from(2 * group.iter().filter(|p| has(p, bit)).count() > group.len());
                let byte = |byte: usize| (0..8).map(|bit| most(8 * byte + bit) << bit).sum();
                means.push_bits(&Vec::from_iter((0..width).map(byte)));
            }
            Data::Sets(_) | Data::Texts(_) => means.extend(points, [group[0] as usize]),
        }
    }
    means
}
