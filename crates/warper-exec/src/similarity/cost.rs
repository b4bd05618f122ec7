use warper_core::Metric;
use warper_vector::{Index, Strategy};

/// To set up the operator, and to decode a byte of a row.
const SETUP: f64 = 10_000.0;
const DECODE: f64 = 0.15;

/// Scanning one centre against many queries costs this many times a pair in a full tile.
const CENTRE_FACTOR: f64 = 4.0;

/// Clustering compares each point with each centre about this many times, in all its rounds.
const CLUSTERING_FACTOR: f64 = 4.0;

/// Tiles of one segment are smaller and less full, so each of their pairs costs more.
const SEGMENT_FACTOR: f64 = 1.3;

/// What a join on a distance costs, in nanoseconds of one core. The constants were measured with
/// the `similarity` benchmark. Emitting the matches costs the same whatever finds them.
#[derive(Clone, Copy, Debug)]
pub struct SimilarityCosts {
    /// The distance.
    pub metric: Metric,
    /// The bytes of one vector, code, set or string.
    pub width: f64,
    /// The rows that are indexed.
    pub build_rows: f64,
    /// The rows that are searched for.
    pub probe_rows: f64,
    /// The share of pairs that pruning would leave, if that is known.
    pub unpruned_share: Option<f64>,
}

impl SimilarityCosts {
    /// The cost of a strategy, or with `None` of DataFusion's nested loop.
    pub fn of(&self, strategy: Option<Strategy>) -> f64 {
        let (by_expression, by_kernel) = match self.metric {
            Metric::Edit => (50.0 + 4.0 * self.width, 2.0 * self.width),
            Metric::Jaccard => (60.0 + self.width, 1.5 + 0.1 * self.width),
            Metric::Hamming => (30.0 + self.width, 0.6 + 0.02 * self.width),
            _ => (60.0 + self.width, 0.05 + 0.0025 * self.width),
        };
        let Self {
            build_rows: build,
            probe_rows: probe,
            ..
        } = *self;
        let fixed = SETUP + (build + probe) * self.width * DECODE;
        match strategy {
            None => build * probe * by_expression,
            Some(Strategy::Blocked) => fixed + build * probe * by_kernel,
            Some(Strategy::Pruned) => {
                let centres =
                    Index::segments(build) * (CLUSTERING_FACTOR * build + CENTRE_FACTOR * probe);
                // A query reaches a segment or two at least.
                let least = (2.0 / Index::segments(build)).min(1.0);
                let pairs = build * probe * self.unpruned_share.unwrap_or(1.0).max(least);
                fixed + (centres + SEGMENT_FACTOR * pairs) * by_kernel
            }
        }
    }

    /// Each way to join and its cost, cheapest first.
    pub fn ranked(&self) -> [(Option<Strategy>, f64); 3] {
        let ways = [None, Some(Strategy::Blocked), Some(Strategy::Pruned)];
        let mut ranked = ways.map(|way| (way, self.of(way)));
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked
    }
}
