use super::joins::emit;
use super::{CostModel, Size};

/// To compare two integers in a sort or a binary search.
const STEP: f64 = 3.0;
/// To find a pair of rows, and to copy what a condition reads of it.
const CANDIDATE: f64 = 4.0;
/// To put a row in DataFusion's heap, for each level. It encodes and copies rows one at a time.
const HEAP_LEVEL: f64 = 40.0;
/// To gather a row in a batch and select among those.
const SELECT: f64 = 100.0;
/// To start either operator. Arbitrary.
const SETUP: f64 = 20_000.0;

impl CostModel {
    /// `found` are the pairs that satisfy the join's two inequalities.
    pub fn range_join(self, build: Size, probe: Size, found: Size) -> f64 {
        let search = STEP * (build.rows + 2.0).log2();
        let probing = 2.0 * search * probe.rows + CANDIDATE * found.rows + emit(found);
        SETUP + search * build.rows + probing / self.partitions
    }

    /// To find the first `wanted` of some `rows` with a heap, and by batches.
    pub fn top_k(self, rows: f64, wanted: f64) -> [f64; 2] {
        let rows = rows / self.partitions;
        let kept = wanted.min(rows).max(1.0);
        // In a random order, so many rows are among the first of those seen before them.
        let entering = kept * (1.0 + (rows / kept).max(1.0).ln());
        let levels = (kept + 2.0).log2();
        [
            entering * HEAP_LEVEL * levels,
            SETUP + entering * SELECT + kept * STEP * levels,
        ]
    }
}
