use warper_core::Metric;
use warper_vector::{Index, Strategy};

use super::joins::emit;
use super::{CostModel, Size};

/// To set up the operator, and to decode a byte of a row.
const SETUP: f64 = 10_000.0;
const DECODE: f64 = 0.15;

/// To read a byte of a vector where it lies.
const READ: f64 = 0.08;

/// Scanning one centre against many queries costs this many times a pair in a full tile.
const CENTRE_FACTOR: f64 = 4.0;

/// Clustering compares each point with each centre about this many times, in all its rounds.
const CLUSTERING_FACTOR: f64 = 4.0;

/// Tiles of one segment are smaller and less full, so each of their pairs costs more.
const SEGMENT_FACTOR: f64 = 1.3;

/// To hash a row's keys, and sort it by them.
const GROUP: f64 = 25.0;

/// A query is measured against a whole panel of this many points, however few have its key.
const PANEL: f64 = 32.0;

/// With fewer pairs, a nearest-neighbour join ends before a sketch or a prediction could pay.
pub(crate) const MIN_PRUNED_PAIRS: f64 = 1e8;

/// The distance that a join bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Distance {
    pub metric: Metric,
    /// The share of pairs that pruning would leave, if that is known.
    pub unpruned_share: Option<f64>,
}

/// Each way to join and its cost, cheapest first. `None` is DataFusion's own join.
type Ways = [(Option<Strategy>, f64); 3];

/// The parts of the cost of a join on a distance, for one core.
struct Parts {
    /// For one pair.
    by_expression: f64,
    by_kernel: f64,
    /// To set up, and decode both sides.
    fixed: f64,
    /// The whole of a pruned join.
    pruned: f64,
}

impl Parts {
    fn new(distance: Distance, [build, probe]: [Size; 2]) -> Self {
        // Each side has the measured column, so it is at most as wide as the narrower.
        let width = build.width.min(probe.width);
        let [by_expression, by_kernel] = nanos_per_pair(distance.metric, width);
        let (build, probe) = (build.rows, probe.rows);
        let fixed = SETUP + (build + probe) * width * DECODE;
        let segments = Index::segments(build);
        let centres = segments * (CLUSTERING_FACTOR * build + CENTRE_FACTOR * probe);
        // A query reaches a segment or two at least.
        let least = (2.0 / segments).min(1.0);
        let unpruned = build * probe * distance.unpruned_share.unwrap_or(1.0).max(least);
        Self {
            by_expression,
            by_kernel,
            fixed,
            pruned: fixed + (centres + SEGMENT_FACTOR * unpruned) * by_kernel,
        }
    }
}

/// To measure two values of `width` bytes: by the query's expression, and by a kernel.
fn nanos_per_pair(metric: Metric, width: f64) -> [f64; 2] {
    match metric {
        Metric::Edit => [50.0 + 4.0 * width, 2.0 * width],
        Metric::Jaccard => [60.0 + width, 1.5 + 0.1 * width],
        Metric::Hamming => [30.0 + width, 0.6 + 0.02 * width],
        _ => [60.0 + width, 0.05 + 0.0025 * width],
    }
}

/// What a search of one table costs for a value of `width` bytes.
pub(crate) fn nanos_per_search(metric: Metric, width: f64) -> f64 {
    READ * width + nanos_per_pair(metric, width)[1]
}

impl CostModel {
    /// The ways to join on a distance alone, beside the nested loop. The constants were measured
    /// with the `similarity` benchmark.
    pub fn distance_joins(self, distance: Distance, sides: [Size; 2], output: Size) -> Ways {
        let (parts, pairs) = (Parts::new(distance, sides), sides[0].rows * sides[1].rows);
        let blocked = parts.fixed + pairs * parts.by_kernel;
        self.ranked([pairs * parts.by_expression, blocked, parts.pruned], output)
    }

    /// The ways to join on keys and a distance, beside the hash join. The blocked join measures the
    /// `pairs` whose keys are equal, and the pruned one tests the keys of the pairs that are near.
    pub fn keyed_distance_joins(
        self,
        distance: Distance,
        sides @ [build, probe]: [Size; 2],
        pairs: Option<f64>,
        output: Size,
    ) -> Ways {
        let parts = Parts::new(distance, sides);
        // Too low a guess costs far more than too high a one. This is a key with a few values.
        let pairs = pairs.unwrap_or(build.rows * probe.rows / 4.0);
        let hashing = self.hash_join(build, probe, Size::default()) * self.partitions;
        let measured = pairs.max(PANEL * pairs.min(probe.rows));
        let grouped = parts.fixed + (build.rows + probe.rows) * GROUP + measured * parts.by_kernel;
        self.ranked(
            [hashing + pairs * parts.by_expression, grouped, parts.pruned],
            output,
        )
    }

    fn ranked(self, [stock, blocked, pruned]: [f64; 3], output: Size) -> Ways {
        let ways = [
            (None, stock),
            (Some(Strategy::Blocked), blocked),
            (Some(Strategy::Pruned), pruned),
        ];
        let mut ranked = ways.map(|(way, cost)| (way, (cost + emit(output)) / self.partitions));
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked
    }
}
