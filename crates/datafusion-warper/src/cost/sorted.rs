use super::joins::{COPY, INSERT, SHUFFLE, SORT, by_table_size, emit};
use super::{CostModel, Size};

/// To compare two integers in a sort or a binary search.
const STEP: f64 = 3.0;
/// To find a pair of rows, and to copy what a condition reads of it.
const CANDIDATE: f64 = 4.0;
/// To put a row in DataFusion's heap, for each level. It encodes and copies rows one at a time.
const HEAP_LEVEL: f64 = 40.0;
/// To gather a row in a batch and select among those.
const SELECT: f64 = 100.0;
/// To start an operator. Arbitrary.
const SETUP: f64 = 20_000.0;

/// The work of a range join.
#[derive(Clone, Copy)]
pub(crate) struct Lookup {
    pub build: Size,
    pub probe: Size,
    /// The pairs that it finds.
    pub found: Size,
    /// How many values its equalities have. It searches among the rows of one.
    pub keys: f64,
    /// The alternatives of its `OR`, or 1.
    pub branches: usize,
}

impl CostModel {
    pub fn range_join(self, lookup: Lookup) -> f64 {
        let Lookup {
            build,
            probe,
            found,
            keys,
            branches,
        } = lookup;
        let hashing = if keys > 1.0 {
            by_table_size(INSERT, keys)
        } else {
            0.0
        };
        let search = branches as f64 * (hashing + STEP * (build.rows / keys.max(1.0) + 2.0).log2());
        let probing = 2.0 * search * probe.rows + CANDIDATE * found.rows + emit(found);
        SETUP + search * build.rows + probing / self.partitions
    }

    /// A hash join on so many `keys`, which tries its filter on every pair whose keys are equal.
    pub fn filtered_hash_join(self, left: Size, right: Size, output: Size, keys: f64) -> f64 {
        let pairs = (left.likely().rows * right.likely().rows / keys.max(1.0)).max(output.rows);
        self.best_hash_join(left, right, output) + self.filter(pairs, CANDIDATE)
    }

    /// To rank `rows` of `width` bytes: all of them, and only the first `count` of their `groups`.
    pub fn ranking(self, rows: f64, width: f64, groups: f64, count: f64) -> [f64; 2] {
        let sorting =
            |rows: f64| rows * (SHUFFLE + SORT * (rows + 2.0).log2() + 3.0 * COPY * width);
        // Each partition keeps its own first rows.
        let kept = (groups * count * self.partitions).min(rows);
        let dropping = rows * by_table_size(INSERT, groups) + kept * COPY * width;
        [sorting(rows), SETUP + dropping + sorting(kept)].map(|work| work / self.partitions)
    }

    /// The share of a Parquet scan's `rows` that passes the filter of a top-k.
    pub fn share_entering_top_k(self, rows: f64, wanted: f64) -> f64 {
        (self.partitions * entering(rows, wanted) / rows.max(1.0)).min(1.0)
    }

    /// To find the first `wanted` of some `rows` with a heap, and by batches.
    pub fn top_k(self, rows: f64, wanted: f64) -> [f64; 2] {
        let rows = rows / self.partitions;
        let kept = wanted.min(rows).max(1.0);
        let entering = entering(rows, kept);
        let levels = (kept + 2.0).log2();
        [
            entering * HEAP_LEVEL * levels,
            SETUP + entering * SELECT + kept * STEP * levels,
        ]
    }
}

/// How many `rows` in a random order are among the first `wanted` of those seen before them.
fn entering(rows: f64, wanted: f64) -> f64 {
    wanted * (1.0 + (rows / wanted.max(1.0)).max(1.0).ln())
}
