use super::joins::{COPY, SHUFFLE, by_table_size};
use super::{CostModel, Size};

/// To find a row's group in a table that fits the cache, and in one that does not.
const FIND: [f64; 2] = [7.0, 40.0];
/// To hash and compare a byte of its key.
const KEY_BYTE: f64 = 0.4;
/// To add it to one aggregate.
const UPDATE: f64 = 2.0;
/// To add a new group.
const NEW_GROUP: f64 = 15.0;
/// The bytes of one aggregate of one group, between the stages.
const STATE_BYTES: f64 = 8.0;
/// To set up both stages of a grouping, and the repartition between them.
const SETUP: f64 = 200_000.0;

impl CostModel {
    /// Each partition groups its own rows, and then their groups are merged.
    pub fn grouping(self, rows: f64, groups: f64, key_width: f64, aggregates: usize) -> f64 {
        let per_row =
            by_table_size(FIND, groups) + KEY_BYTE * key_width + UPDATE * aggregates as f64;
        let partial = (groups * self.partitions).min(rows);
        let merging = partial * (NEW_GROUP + SHUFFLE + COPY * key_width + per_row);
        let sending = self.send_by_key(partial * (key_width + STATE_BYTES * aggregates as f64));
        SETUP + sending + (rows * per_row + merging + groups * NEW_GROUP) / self.partitions
    }

    /// To hold rows until all their readers have ended.
    pub fn buffer(self, rows: Size) -> f64 {
        rows.bytes() * COPY / self.partitions + self.spill(rows, Size::default())
    }
}
