use warper_core::Metric;
use warper_vector::{Index, Strategy};

use super::joins::emit;
use super::{CostModel, Size};

/// To set up the operator, and to decode a byte of a row.
const SETUP: f64 = 10_000.0;
const DECODE: f64 = 0.15;

/// Scanning one centre against many queries costs this many times a pair in a full tile.
const CENTRE_FACTOR: f64 = 4.0;

/// Clustering compares each point with each centre about this many times, in all its rounds.
const CLUSTERING_FACTOR: f64 = 4.0;

/// Tiles of one segment are smaller and less full, so each of their pairs costs more.
const SEGMENT_FACTOR: f64 = 1.3;

/// The distance that a join bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Distance {
    pub metric: Metric,
    /// The share of pairs that pruning would leave, if that is known.
    pub unpruned_share: Option<f64>,
}

impl CostModel {
    /// Each way to join on a distance and its cost, cheapest first. `None` is DataFusion's nested
    /// loop. The constants were measured with the `similarity` benchmark.
    pub fn distance_joins(
        self,
        distance: Distance,
        [build, probe]: [Size; 2],
        output: Size,
    ) -> [(Option<Strategy>, f64); 3] {
        // Each side has the measured column, so it is at most as wide as the narrower.
        let width = build.width.min(probe.width);
        let (by_expression, by_kernel) = match distance.metric {
            Metric::Edit => (50.0 + 4.0 * width, 2.0 * width),
            Metric::Jaccard => (60.0 + width, 1.5 + 0.1 * width),
            Metric::Hamming => (30.0 + width, 0.6 + 0.02 * width),
            _ => (60.0 + width, 0.05 + 0.0025 * width),
        };
        let (build, probe) = (build.rows, probe.rows);
        let fixed = SETUP + (build + probe) * width * DECODE;
        let segments = Index::segments(build);
        let centres = segments * (CLUSTERING_FACTOR * build + CENTRE_FACTOR * probe);
        // A query reaches a segment or two at least.
        let least = (2.0 / segments).min(1.0);
        let unpruned = build * probe * distance.unpruned_share.unwrap_or(1.0).max(least);
        let pruned = fixed + (centres + SEGMENT_FACTOR * unpruned) * by_kernel;
        let ways = [
            (None, build * probe * by_expression),
            (Some(Strategy::Blocked), fixed + build * probe * by_kernel),
            (Some(Strategy::Pruned), pruned),
        ];
        let mut ranked = ways.map(|(way, cost)| (way, (cost + emit(output)) / self.partitions));
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked
    }
}
