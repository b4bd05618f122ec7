use super::joins::{COPY, INSERT, SHUFFLE, SORT, by_table_size, emit};
use super::{CostModel, Size};

/// To compare two integers in a sort or a binary search.
const STEP: f64 = 3.0;
/// To find a pair of rows, and to copy what a condition reads of it.
const CANDIDATE: f64 = 4.0;
/// To put a row in DataFusion's heap, for each level. It encodes and copies rows one at a time.
const HEAP_LEVEL: f64 = 40.0;
/// To add a row to a batch, and to select the first rows of that batch.
const SELECT: f64 = 100.0;
/// To start an operator. Arbitrary.
const SETUP: f64 = 20_000.0;

/// The work of a range join.
#[derive(Clone, Copy)]
pub(crate) struct Lookup {
    pub build: Size,
    pub probe: Size,
    /// The pairs of rows that the join finds.
    pub found: Size,
    /// The number of distinct values of the join's equality keys. Each lookup searches only the
    /// build rows that have one of those values.
    pub keys: f64,
    /// The number of alternatives if the condition is an `OR`, and otherwise 1.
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

    /// The cost of a hash join whose key has `keys` distinct values, and which evaluates its filter
    /// on every pair whose keys are equal.
    pub fn filtered_hash_join(self, left: Size, right: Size, output: Size, keys: f64) -> f64 {
        let pairs = (left.likely().rows * right.likely().rows / keys.max(1.0)).max(output.rows);
        self.best_hash_join(left, right, output) + self.filter(pairs, CANDIDATE)
    }

    /// Two costs of ranking `rows` rows of `width` bytes: by sorting them all, and by sorting only
    /// the first `count` rows of each of their `groups`.
    pub fn ranking(self, rows: f64, width: f64, groups: f64, count: f64) -> [f64; 2] {
        let sorting =
            |rows: f64| rows * (SHUFFLE + SORT * (rows + 2.0).log2() + 3.0 * COPY * width);
        // Each partition keeps its own first rows.
        let kept = (groups * count * self.partitions).min(rows);
        let dropping = rows * by_table_size(INSERT, groups) + kept * COPY * width;
        [sorting(rows), SETUP + dropping + sorting(kept)].map(|work| work / self.partitions)
    }

    /// The fraction of a Parquet scan's `rows` that passes the dynamic filter of a top-k.
    pub fn share_entering_top_k(self, rows: f64, wanted: f64) -> f64 {
        (self.partitions * entering(rows, wanted) / rows.max(1.0)).min(1.0)
    }

    /// Two costs of finding the first `wanted` of `rows` rows: with DataFusion's heap, and by
    /// batches.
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

/// How many of `rows` rows enter a heap of `wanted` rows, if they come in random order.
fn entering(rows: f64, wanted: f64) -> f64 {
    wanted * (1.0 + (rows / wanted.max(1.0)).max(1.0).ln())
}
