use warper_core::{Estimate, Source};

use super::{CostModel, Size};
use crate::plan::Scans;

/// To add a row to a hash table that fits the CPU cache, and to one that does not.
pub(super) const INSERT: [f64; 2] = [8.0, 36.0];
/// To look a row up in a hash table that fits the CPU cache, and in one that does not.
pub(super) const LOOKUP: [f64; 2] = [3.0, 12.0];
/// `INSERT` and `LOOKUP` for dense integer keys, which DataFusion puts in an array.
const ARRAY_INSERT: [f64; 2] = [4.0, 12.0];
const ARRAY_LOOKUP: [f64; 2] = [1.0, 4.0];
/// The sizes of a hash table, in rows, between which each of those costs rises from its first value
/// to its second.
const CACHE_ROWS: [f64; 2] = [6e4, 4e6];
/// To hash a row and send it to its partition.
pub(super) const SHUFFLE: f64 = 4.0;
/// To pair two rows that match.
const EMIT: f64 = 4.0;
/// To copy a byte of a row. Not measured alone; about the speed of memory.
pub(super) const COPY: f64 = 0.15;
/// To step over a row in a merge.
const MERGE: f64 = 18.0;
/// To sort a row, for each halving of the input.
pub(super) const SORT: f64 = 2.5;
/// To test a pair of rows in a nested loop.
const PAIR: f64 = 1.0;
/// To set up a repartition's tasks and channels.
pub(super) const SHUFFLE_SETUP: f64 = 150_000.0;
/// The extra cost of skew, as a fraction of `EMIT`. A join that multiplies rows has frequent keys,
/// which fill the partitions unevenly. Arbitrary.
const SKEW: f64 = 0.3;
/// To read a row of a few columns from Parquet, and filter it.
pub(super) const SCAN: f64 = 10.0;
/// To write a row to disk and read it back, and the same for each of its bytes.
const SPILL: [f64; 2] = [20.0, 1.0];
/// The chance that a node gives no rows at all, if no sample has shown any. Arbitrary.
const UNSEEN_ARE_NONE: f64 = 0.1;
/// If a node's rows are a smaller fraction of its tables than this, a sample seldom has any of
/// them.
const LEAST_SEEN_SHARE: f64 = 1e-4;

/// The kinds of work that are counted in a running join.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JoinWork {
    Build,
    Probe,
    /// Evaluating the join's filter on a pair of rows.
    Pair,
    Output,
}

impl CostModel {
    /// The cost of doing `work` on this many `rows`, if nothing else is known of the join.
    pub fn join_work(self, work: JoinWork, rows: f64) -> f64 {
        /// The bytes of a typical row.
        const WIDTH: f64 = 24.0;
        let each = match work {
            JoinWork::Build => by_table_size(INSERT, rows) + COPY * WIDTH,
            JoinWork::Probe => LOOKUP[0],
            JoinWork::Pair => 2.0 * PAIR,
            JoinWork::Output => EMIT + COPY * WIDTH,
        };
        rows * each / self.partitions
    }

    /// One partition builds the hash table, and all probe it.
    pub fn broadcast(self, build: Size, probe: Size, output: Size) -> f64 {
        let [insert, lookup] = self.table_costs(build, 1.0);
        let probing = probe.rows * lookup + emit(output);
        let building = self.send_to_all(build) + build.rows * insert;
        building + probing / self.partitions + self.spill(build, probe)
    }

    /// Both sides are split by key, and each partition builds and probes its own table.
    pub fn partitioned(self, build: Size, probe: Size, output: Size) -> f64 {
        let [insert, lookup] = self.table_costs(build, self.partitions);
        let joining = (build.rows * insert + probe.rows * lookup + emit(output)) / self.partitions;
        let [own_build, own_probe] = [build, probe].map(|side| side.times(self.workers.recip()));
        let spilling = self.spill(own_build, own_probe) * self.workers;
        self.shuffle(build, probe, output) + joining + spilling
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

    /// A hash join of inputs that are sorted by the key. Its accesses stay in the CPU cache,
    /// however large the table is.
    pub fn hash_join_in_order(self, build: Size, probe: Size, output: Size) -> f64 {
        let inserting = build.rows * (INSERT[0] + COPY * build.width);
        let joining = inserting + probe.rows * LOOKUP[0] + emit(output);
        self.shuffle(build, probe, output) + joining / self.partitions
    }

    /// `test` is the cost of the join's condition for one pair.
    pub fn nested_loop(self, left: Size, right: Size, output: Size, test: f64) -> f64 {
        let pairing = left.rows * right.rows * test.max(PAIR) + emit(output);
        self.send_to_all(left) + pairing / self.partitions
    }

    /// The cost of a filter on `rows` rows, whose predicate costs `test` for each.
    pub fn filter(self, rows: f64, test: f64) -> f64 {
        rows * test / self.partitions
    }

    /// The cost of the scans below a join, if a limit asks for the fraction `wanted` of its output.
    pub fn scans(self, build: Scans, probe: Scans, wanted: f64) -> f64 {
        let saved = probe.skippable.max(probe.streamed * (1.0 - wanted));
        self.scan(build.rows + (probe.rows - saved).max(0.0))
    }

    pub fn scan(self, rows: f64) -> f64 {
        rows * SCAN / self.partitions
    }

    /// The cheaper kind of hash join that builds on `build`.
    pub fn hash_join(self, build: Size, probe: Size, output: Size) -> f64 {
        let broadcast = self.broadcast(build, probe, output);
        broadcast.min(self.partitioned(build, probe, output))
    }

    /// The cheapest hash join, building on whichever side is cheaper.
    pub fn best_hash_join(self, left: Size, right: Size, output: Size) -> f64 {
        let build_left = self.hash_join(left, right, output);
        build_left.min(self.hash_join(right, left, output))
    }

    /// The expected cost of spilling: the cost of moving both sides to disk, times the chance that
    /// the build side does not fit in memory.
    pub(super) fn spill(self, build: Size, probe: Size) -> f64 {
        let Some(memory) = self.memory else {
            return 0.0;
        };
        let chance = chance_above(build.likely().table_bytes() / memory, build.sigma);
        let moved = [build, probe].map(|side| side.rows * SPILL[0] + side.bytes() * SPILL[1]);
        chance * (moved[0] + moved[1]) / self.partitions
    }

    fn shuffle(self, left: Size, right: Size, output: Size) -> f64 {
        let multiplied = (output.rows - left.rows - right.rows).max(0.0);
        let moved = [left, right].map(|side| side.rows * (SHUFFLE + COPY * side.width));
        let sending = self.send_by_key(left.bytes() + right.bytes());
        SHUFFLE_SETUP + sending + (moved[0] + moved[1] + SKEW * EMIT * multiplied) / self.partitions
    }

    /// The costs of one insert and of one lookup, if `build` is split into this many hash `tables`.
    /// Each table has fewer keys over the same span, so a split can make the keys too sparse for
    /// DataFusion's array.
    fn table_costs(self, build: Size, tables: f64) -> [f64; 2] {
        let in_array = build
            .key_span
            .map_or(0.0, |span| match span < self.small_array {
                true => 1.0,
                false => chance_above(
                    build.likely().rows / tables / span / self.array_density,
                    build.sigma,
                ),
            });
        let [insert, lookup] =
            [(INSERT, ARRAY_INSERT), (LOOKUP, ARRAY_LOOKUP)].map(|(hash, array)| {
                let [hash, array] =
                    [hash, array].map(|costs| by_table_size(costs, build.rows / tables));
                hash + in_array * (array - hash)
            });
        [insert + COPY * build.width, lookup]
    }
}

/// The chance that a ratio is above 1, given its likely value and the standard deviation of its
/// logarithm.
fn chance_above(ratio: f64, sigma: f64) -> f64 {
    // The logistic curve is within 1% of the normal distribution, at this slope.
    (1.0 + (-1.7 * ratio.ln() / sigma.max(0.05)).exp()).recip()
}

/// The chance that a node gives no rows, given its `estimate` and the rows that are `scanned` below
/// it.
pub(crate) fn chance_of_none(estimate: Estimate, scanned: f64) -> f64 {
    let by_range = chance_above(0.5 / estimate.rows.max(0.01), estimate.sigma());
    match estimate.source {
        Source::Observed => by_range,
        Source::Model | Source::Sketch if estimate.rows >= LEAST_SEEN_SHARE * scanned => by_range,
        _ => by_range.max(UNSEEN_ARE_NONE),
    }
}

pub(super) fn emit(output: Size) -> f64 {
    output.rows * (EMIT + COPY * output.width)
}

pub(super) fn by_table_size([small, large]: [f64; 2], rows: f64) -> f64 {
    let [fits, spills] = CACHE_ROWS;
    if rows <= fits {
        return small;
    }
    small + (large - small) * ((rows / fits).ln() / (spills / fits).ln()).min(1.0)
}
