use warper_core::Metric;
use warper_vector::{Index, Strategy};

use super::joins::emit;
use super::{CostModel, Size};

/// To set up the operator, and to decode a byte of a row.
const SETUP: f64 = 10_000.0;
const DECODE: f64 = 0.15;

/// To read one byte of a vector in place, without copying it.
const READ: f64 = 0.08;

/// Comparing a probe row with a cluster's centre costs this many times as much as a pair in a full
/// tile of the kernel.
const CENTRE_FACTOR: f64 = 4.0;

/// Clustering compares each point with each centre about this many times, in all its rounds.
const CLUSTERING_FACTOR: f64 = 4.0;

/// The tiles within one segment of the index are smaller and less full, so each of their pairs
/// costs this many times as much.
const SEGMENT_FACTOR: f64 = 1.3;

/// To hash a row's keys, and sort it by them.
const GROUP: f64 = 25.0;

/// A probe row is compared with a whole panel of this many build rows, however few of them have its
/// key.
const PANEL: f64 = 32.0;

/// With fewer pairs, a nearest-neighbour join ends before a sketch or a prediction could pay.
pub(crate) const MIN_PRUNED_PAIRS: f64 = 1e8;

/// The distance that a join bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Distance {
    pub metric: Metric,
    /// The fraction of pairs that pruning would leave, if that is known.
    pub unpruned_share: Option<f64>,
}

/// Each way to join and its cost, cheapest first. `None` is DataFusion's own join.
type Ways = [(Option<Strategy>, f64); 3];

/// The parts of the cost of a join on a distance, for one core.
struct Parts {
    /// The cost for one pair of rows, by the query's own expression and by a SIMD kernel.
    by_expression: f64,
    by_kernel: f64,
    /// To set up the operator, and decode both sides.
    fixed: f64,
    /// The total cost of the join if it prunes by an index.
    pruned: f64,
}

impl Parts {
    fn new(distance: Distance, [build, probe]: [Size; 2]) -> Self {
        // Both sides hold the compared column, so that column is at most as wide as the narrower
        // side.
        let width = build.width.min(probe.width);
        let [by_expression, by_kernel] = nanos_per_pair(distance.metric, width);
        let (build, probe) = (build.rows, probe.rows);
        let fixed = SETUP + (build + probe) * width * DECODE;
        let segments = Index::segments(build);
        let centres = segments * (CLUSTERING_FACTOR * build + CENTRE_FACTOR * probe);
        // Each probe row visits at least one or two segments of the index.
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

/// The cost of the distance between two values of `width` bytes: by the query's expression, and by
/// a SIMD kernel.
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
    /// The ways to join on a distance alone. DataFusion's way is the nested loop. The constants
    /// were measured with the `similarity` benchmark.
    pub fn distance_joins(self, distance: Distance, sides: [Size; 2], output: Size) -> Ways {
        let (parts, pairs) = (Parts::new(distance, sides), sides[0].rows * sides[1].rows);
        let blocked = parts.fixed + pairs * parts.by_kernel;
        self.ranked([pairs * parts.by_expression, blocked, parts.pruned], output)
    }

    /// The ways to join on keys and a distance. DataFusion's way is the hash join. The blocked join
    /// computes the distance of the `pairs` whose keys are equal. The pruned join finds the near
    /// pairs first, and then compares their keys.
    pub fn keyed_distance_joins(
        self,
        distance: Distance,
        sides @ [build, probe]: [Size; 2],
        pairs: Option<f64>,
        output: Size,
    ) -> Ways {
        let parts = Parts::new(distance, sides);
        // An underestimate costs far more than an overestimate, so assume a key with only four
        // values.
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
