//! Finds the pairs of points within a distance of each other.

use std::ops::Range;

use arrow::array::Array;

use crate::distance::to_raw;
use crate::kernel::{Block, Probe};
use crate::segments::Segments;
use crate::{Decoded, Points, Result};

/// The bytes of indexed points in a tile: a quarter of a common L2 cache.
const TILE_BYTES: usize = 256 << 10;

/// The most indexed points, and queries, in a tile. They bound the pairs of one step.
const TILE_POINTS: usize = 1024;
const TILE_QUERIES: usize = 192;

/// The fewest points for each segment of a pruned index. Testing a centre costs a query about as
/// much as measuring four points does.
const SEGMENT_POINTS: usize = 128;

/// How a similarity join finds its pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Measures every pair, a cache-sized tile at a time.
    Blocked,
    /// Clusters one side, and skips the segments that the triangle inequality rules out.
    Pruned,
}

/// Two rows that are, or may be, within the threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    /// A row of the indexed column.
    pub indexed: u32,
    /// A row of the column that was searched for.
    pub query: u32,
    /// If not, only the definition of the distance can tell: the pair is so near the threshold
    /// that rounding could decide it, or one of its rows is [irregular](Decoded::irregular).
    pub certain: bool,
}

#[derive(Debug)]
enum Layout {
    Blocked(Block),
    Pruned(Box<Segments>),
}

/// One side of a similarity join.
#[derive(Debug)]
pub struct Index {
    layout: Layout,
    /// No points, but their metric and width.
    like: Points,
    /// The row of each point, in the order of the layout.
    rows: Vec<u32>,
    irregular: Vec<u32>,
    tile_points: usize,
}

impl Index {
    /// Lays out a column. Clustering runs on rayon's current pool.
    pub fn new(column: Decoded, strategy: Strategy) -> Self {
        let Decoded {
            points,
            mut rows,
            irregular,
        } = column;
        let tile_points = TILE_BYTES * points.len() / points.bytes().max(1);
        let layout = match strategy {
            Strategy::Blocked => Layout::Blocked(Block::of(&points)),
            Strategy::Pruned => {
                let count = Self::segments(points.len() as f64) as usize;
                let segments = Segments::cluster(&points, count);
                rows = segments.order.iter().map(|&i| rows[i as usize]).collect();
                Layout::Pruned(Box::new(segments))
            }
        };
        Self {
            layout,
            like: points.take([]),
            rows,
            irregular,
            tile_points: tile_points.next_power_of_two().clamp(64, TILE_POINTS),
        }
    }

    /// Into how many segments a pruned index puts this many points.
    pub fn segments(points: f64) -> f64 {
        points.sqrt().min(points / SEGMENT_POINTS as f64).max(1.0)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let layout = match &self.layout {
            Layout::Blocked(block) => block.bytes(),
            Layout::Pruned(segments) => segments.bytes(),
        };
        layout + size_of::<u32>() * (self.rows.len() + self.irregular.len())
    }

    /// Starts to pair the rows of `queries` with the indexed rows within `threshold`.
    pub fn search(&self, queries: &dyn Array, threshold: f64) -> Result<Search> {
        let queries = Decoded::new(queries, self.like.metric, self.like.width)?;
        let is_pruned = matches!(self.layout, Layout::Pruned(_));
        Ok(Search {
            limit: to_raw(self.like.metric, threshold),
            packed: is_pruned.then(|| Block::of(&queries.points)),
            queries,
            next_segment: 0,
            probes: Vec::new(),
            rows: 0..0,
            next_probe: 0,
            next_irregular: 0,
        })
    }
}

/// A search in progress. It advances a tile at a time, so that its pairs can be streamed.
#[derive(Debug)]
pub struct Search {
    queries: Decoded,
    /// The queries, for the centres to scan.
    packed: Option<Block>,
    limit: f64,
    next_segment: usize,
    /// The queries that the current segment may match, and its rows that are left.
    probes: Vec<Probe>,
    rows: Range<usize>,
    next_probe: usize,
    next_irregular: usize,
}

impl Search {
    /// Emits the pairs of the next tile of the `index` that it came from. `false` if none is left.
    pub fn advance(&mut self, index: &Index, mut emit: impl FnMut(Pair)) -> bool {
        while self.rows.is_empty() || self.probes.is_empty() {
            if !self.open_segment(index) {
                return self.pair_irregular(index, emit);
            }
        }
        let block = match &index.layout {
            Layout::Blocked(block) => block,
            Layout::Pruned(segments) => &segments.block,
        };
        let rows = self.rows.start..self.rows.end.min(self.rows.start + index.tile_points);
        let probes = self.next_probe..self.probes.len().min(self.next_probe + TILE_QUERIES);
        self.next_probe = probes.end % self.probes.len();
        if self.next_probe == 0 {
            self.rows.start = rows.end;
        }
        block.scan(
            rows,
            &self.queries.points,
            &mut self.probes[probes],
            &mut |probe, hit| {
                emit(Pair {
                    indexed: index.rows[hit.row],
                    query: self.queries.rows[probe.query],
                    certain: hit.raw + hit.error <= probe.limit,
                });
            },
        );
        true
    }

    fn open_segment(&mut self, index: &Index) -> bool {
        let (segment, limit, queries) = (self.next_segment, self.limit, self.queries.points.all());
        self.probes.clear();
        match (&index.layout, &self.packed) {
            (Layout::Blocked(_), _) if segment == 0 => {
                self.rows = 0..index.rows.len();
                self.probes
                    .extend(queries.map(|query| Probe { query, limit }));
            }
            (Layout::Pruned(segments), Some(packed)) if segment < segments.rows.len() => {
                self.rows = segments.rows[segment].clone();
                let centre = Probe {
                    query: segment,
                    limit: segments.reach(segment, limit),
                };
                packed.scan(queries, &segments.centres, &mut [centre], &mut |_, hit| {
                    self.probes.push(Probe {
                        query: hit.row,
                        limit,
                    });
                });
            }
            _ => return false,
        }
        self.next_segment += 1;
        true
    }

    /// Emits some of the pairs that have an irregular row on either side.
    fn pair_irregular(&mut self, index: &Index, mut emit: impl FnMut(Pair)) -> bool {
        let Decoded {
            rows, irregular, ..
        } = &self.queries;
        let products = [
            (&index.irregular, rows),
            (&index.rows, irregular),
            (&index.irregular, irregular),
        ];
        let mut next = self.next_irregular;
        for (indexed, queries) in products {
            let pairs = indexed.len() * queries.len();
            if next >= pairs {
                next -= pairs;
                continue;
            }
            for pair in next..pairs.min(next + TILE_POINTS) {
                let (indexed, query) =
                    (indexed[pair / queries.len()], queries[pair % queries.len()]);
                emit(Pair {
                    indexed,
                    query,
                    certain: false,
                });
                self.next_irregular += 1;
            }
            return true;
        }
        false
    }
}
