use super::Strategy;
use super::classes::{Classes, Keys};
use crate::kernel::Block;
use crate::segments::Segments;
use crate::{Decoded, Points};

/// The bytes of indexed points in a tile: a quarter of a common L2 cache.
const TILE_BYTES: usize = 256 << 10;

/// The most indexed points in a tile.
pub const TILE_POINTS: usize = 1024;

/// The fewest points for each segment of a pruned index. Testing a centre costs a query about as
/// much as measuring four points does.
const SEGMENT_POINTS: usize = 128;

#[derive(Debug)]
pub enum Layout {
    Blocked(Block),
    Pruned(Box<Segments>),
}

/// One side of a similarity join.
#[derive(Debug)]
pub struct Index {
    pub(super) layout: Layout,
    /// An empty set of points, which records their metric and width.
    pub(super) like: Points,
    /// The rows by class. The measured ones are in the order of `layout`.
    pub(super) classes: Classes,
    point_bytes: usize,
}

impl Index {
    /// Lays out a column. Clustering runs on rayon's current pool.
    pub fn new(column: Decoded, strategy: Strategy) -> Self {
        Self::new_while(column, strategy, &|| true)
    }

    /// Like [`Self::new`], but stops early if `should_continue` returns false between steps. The
    /// index must then not be used.
    pub fn new_while(
        column: Decoded,
        strategy: Strategy,
        should_continue: &(dyn Fn() -> bool + Sync),
    ) -> Self {
        if strategy == Strategy::Blocked || column.points.is_empty() {
            return Self::blocked(column, None, false);
        }
        let count = Self::segments(column.points.len() as f64) as usize;
        let segments = Segments::cluster_while(&column.points, count, should_continue);
        let classes = Classes::new(&column, &mut segments.order.clone(), None);
        Self::of(&column, Layout::Pruned(Box::new(segments)), classes)
    }

    /// A blocked index, with the rows of each key together.
    ///
    /// With `shuffled`, the first rows that a query meets are a random sample, so they soon give it
    /// a tight distance limit. That holds even if the column is sorted, or if only its last rows
    /// pass the join's other conditions.
    pub fn blocked(column: Decoded, keys: Option<Keys>, shuffled: bool) -> Self {
        let mut order = Vec::from_iter(0..column.points.len() as u32);
        if shuffled {
            // Fibonacci hashing.
            order.sort_unstable_by_key(|point| point.wrapping_mul(0x9e37_79b9));
        }
        let classes = Classes::new(&column, &mut order, keys);
        let block = Block::new(&column.points, order.iter().map(|&point| point as usize));
        Self::of(&column, Layout::Blocked(block), classes)
    }

    fn of(column: &Decoded, layout: Layout, classes: Classes) -> Self {
        Self {
            layout,
            like: column.points.take([]),
            classes,
            point_bytes: (column.points.bytes() / column.points.len().max(1)).max(1),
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
        layout + self.classes.bytes()
    }

    /// How many queries to search for at once. For a blocked index, that is as many as stay in the
    /// CPU cache beside a tile. A pruned index has no limit, since each segment gets only a few of
    /// them.
    pub fn queries_at_once(&self) -> usize {
        match self.layout {
            Layout::Blocked(_) => (TILE_BYTES / self.point_bytes).clamp(96, 8192) / 48 * 48,
            Layout::Pruned(_) => usize::MAX,
        }
    }

    pub(super) fn block(&self) -> &Block {
        match &self.layout {
            Layout::Blocked(block) => block,
            Layout::Pruned(segments) => &segments.block,
        }
    }

    pub(super) fn tile_points(&self) -> usize {
        let points = (TILE_BYTES / self.point_bytes).next_power_of_two();
        points.clamp(64, TILE_POINTS)
    }
}
