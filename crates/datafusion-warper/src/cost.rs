//! What a join costs, in nanoseconds of waiting; each constant is the time of one core.
//! `docs/architecture.md` says how the constants were measured.

/// The costs are too crude to tell plans apart by less than this factor.
pub(crate) const MIN_GAIN: f64 = 1.15;

/// The size of a join's input or output.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub rows: f64,
    /// Bytes in a row.
    pub width: f64,
}

/// To add a row to a hash table that fits the cache, and to one that does not.
const INSERT: [f64; 2] = [8.0, 36.0];
/// To look a row up in them.
const LOOKUP: [f64; 2] = [3.0, 12.0];
/// The hash table sizes, in rows, between which those costs rise.
const CACHE_ROWS: [f64; 2] = [6e4, 4e6];
/// To hash a row and send it to its partition.
const SHUFFLE: f64 = 4.0;
/// To pair two rows that match.
const EMIT: f64 = 4.0;
/// To copy a byte of a row. Not measured alone; about the speed of memory.
const COPY: f64 = 0.15;
/// To step over a row in a merge.
const MERGE: f64 = 18.0;
/// To sort a row, for each halving of the input.
const SORT: f64 = 2.5;
/// To test a pair of rows in a nested loop.
const PAIR: f64 = 1.0;
/// To set up a repartition's tasks and channels.
const SHUFFLE_SETUP: f64 = 150_000.0;
/// A join that multiplies rows has heavy keys, which fill partitions unevenly. Arbitrary.
const SKEW: f64 = 0.3;

#[derive(Clone, Copy)]
pub(crate) struct CostModel {
    partitions: f64,
}

impl CostModel {
    pub fn new(partitions: usize) -> Self {
        Self {
            partitions: partitions.max(1) as f64,
        }
    }

    /// One partition builds the hash table, and all probe it.
    pub fn broadcast(self, build: Size, probe: Size, output: Size) -> f64 {
        let probing = probe.rows * by_table_size(LOOKUP, build.rows) + emit(output);
        insert(build, build.rows) + probing / self.partitions
    }

    /// Both sides are split by key, and each partition builds and probes its own table.
    pub fn partitioned(self, build: Size, probe: Size, output: Size) -> f64 {
        let table_rows = build.rows / self.partitions;
        let probing = probe.rows * by_table_size(LOOKUP, table_rows) + emit(output);
        self.shuffle(build, probe, output) + (insert(build, table_rows) + probing) / self.partitions
    }

    /// `sorted` tells for each side whether it already is in key order.
    pub fn sort_merge(self, sides: [Size; 2], sorted: [bool; 2], output: Size) -> f64 {
        let per_side = sides.iter().zip(sorted).map(|(side, sorted)| {
            let sort = SORT * (side.rows + 2.0).log2() + 2.0 * COPY * side.width;
            side.rows * (MERGE + if sorted { 0.0 } else { sort })
        });
        self.shuffle(sides[0], sides[1], output)
            + (per_side.sum::<f64>() + emit(output)) / self.partitions
    }

    pub fn nested_loop(self, left: Size, right: Size, output: Size) -> f64 {
        (left.rows * right.rows * PAIR + emit(output)) / self.partitions
    }

    /// The cheaper kind of hash join that builds on `build`.
    pub fn hash_join(self, build: Size, probe: Size, output: Size) -> f64 {
        let broadcast = self.broadcast(build, probe, output);
        broadcast.min(self.partitioned(build, probe, output))
    }

    /// The same, building on whichever side is cheaper.
    pub fn best_hash_join(self, left: Size, right: Size, output: Size) -> f64 {
        let build_left = self.hash_join(left, right, output);
        build_left.min(self.hash_join(right, left, output))
    }

    fn shuffle(self, left: Size, right: Size, output: Size) -> f64 {
        let multiplied = (output.rows - left.rows - right.rows).max(0.0);
        let moved = [left, right].map(|side| side.rows * (SHUFFLE + COPY * side.width));
        SHUFFLE_SETUP + (moved[0] + moved[1] + SKEW * EMIT * multiplied) / self.partitions
    }
}

fn insert(build: Size, table_rows: f64) -> f64 {
    build.rows * (by_table_size(INSERT, table_rows) + COPY * build.width)
}

fn emit(output: Size) -> f64 {
    output.rows * (EMIT + COPY * output.width)
}

fn by_table_size([small, large]: [f64; 2], rows: f64) -> f64 {
    let [fits, spills] = CACHE_ROWS;
    if rows <= fits {
        return small;
    }
    small + (large - small) * ((rows / fits).ln() / (spills / fits).ln()).min(1.0)
}
