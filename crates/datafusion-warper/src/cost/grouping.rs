use super::joins::{COPY, SCAN, SHUFFLE, SORT, by_table_size};
use super::{CostModel, Size};
use crate::plan::Scans;

/// To find a row's group in a hash table that fits the CPU cache, and in one that does not.
const FIND: [f64; 2] = [7.0, 40.0];
/// To hash and compare one byte of a row's key.
const KEY_BYTE: f64 = 0.4;
/// To add a row to one aggregate.
const UPDATE: f64 = 2.0;
/// To update the `min` or `max` of a string, in a hash table that fits the CPU cache and in one
/// that does not.
const UPDATE_TEXT: [f64; 2] = [17.0, 190.0];
/// A group that holds a string takes as much of the CPU cache as this many plain groups.
const TEXT_ROOM: f64 = 4.0;
/// To add a new group.
const NEW_GROUP: f64 = 15.0;
/// For a `DISTINCT` aggregate, `VISIT_SET` is the cost to pass a group's rows of one batch to the
/// group's set of values. `NEW_SET` is the cost to make, send and merge one such set.
const VISIT_SET: f64 = 500.0;
const NEW_SET: f64 = 1500.0;
/// The bytes of one aggregate's state for one group, as the partial stage sends it to the final
/// stage.
const STATE_BYTES: f64 = 8.0;
/// To set up both stages of a grouping, and the repartition between them.
const SETUP: f64 = 200_000.0;

/// What each group of a grouping holds.
#[derive(Clone, Copy)]
pub(crate) struct GroupShape {
    pub key_width: f64,
    pub aggregates: usize,
    /// How many of the aggregates keep a string.
    pub texts: usize,
}

impl CostModel {
    /// Each partition groups its own rows, and then their groups are merged.
    pub fn grouping(self, rows: f64, groups: f64, shape: GroupShape) -> f64 {
        let (key_width, aggregates) = (shape.key_width, shape.aggregates);
        let mut per_row =
            by_table_size(FIND, groups) + KEY_BYTE * key_width + UPDATE * aggregates as f64;
        // Without keys, the strings of a whole batch are compared at once, which costs little.
        if key_width > 0.0 {
            per_row += by_table_size(UPDATE_TEXT, TEXT_ROOM * groups) * shape.texts as f64;
        }
        let partial = (groups * self.partitions).min(rows);
        let merging = partial * (NEW_GROUP + SHUFFLE + COPY * key_width + per_row);
        let sending = self.send_by_key(partial * (key_width + STATE_BYTES * aggregates as f64));
        SETUP + sending + (rows * per_row + merging + groups * NEW_GROUP) / self.partitions
    }

    /// What one `DISTINCT` aggregate adds to a grouping, if it keeps a set of values for each group.
    pub fn value_sets(self, rows: f64, groups: f64) -> f64 {
        let batches = rows / self.batch_rows;
        let visits = batches * -groups * (-self.batch_rows / groups.max(1.0)).exp_m1();
        let sets = (groups * self.partitions).min(rows) + groups;
        (rows * FIND[1] + visits * VISIT_SET + sets * NEW_SET) / self.partitions
    }

    /// The cost of the groupings, sorts and windows that `scans` counts, including the reading of
    /// their input rows.
    pub fn blocking(self, scans: Scans) -> f64 {
        let grouping = scans.grouped * (SCAN + FIND[0] + SHUFFLE);
        let sorting = scans.sorted * (SCAN + SORT * (scans.sorted + 2.0).log2());
        (grouping + sorting) / self.partitions
    }

    /// The cost of buffering the `rows` of a shared sub-plan until all its readers have ended.
    pub fn buffer(self, rows: Size) -> f64 {
        rows.bytes() * COPY / self.partitions + self.spill(rows, Size::default())
    }
}
