use super::joins::{COPY, SCAN, SHUFFLE, SORT, by_table_size};
use super::{CostModel, Size};
use crate::plan::Scans;

/// To find a row's group in a table that fits the cache, and in one that does not.
const FIND: [f64; 2] = [7.0, 40.0];
/// To hash and compare a byte of its key.
const KEY_BYTE: f64 = 0.4;
/// To add it to one aggregate.
const UPDATE: f64 = 2.0;
/// To compare it with the text that its group holds as a `min` or a `max`, in those two tables.
const UPDATE_TEXT: [f64; 2] = [17.0, 190.0];
/// A group's text takes as much of the cache as so many plain groups.
const TEXT_ROOM: f64 = 4.0;
/// To add a new group.
const NEW_GROUP: f64 = 15.0;
/// To hand a group's set its rows of one batch, and to make, send and merge such a set.
const VISIT_SET: f64 = 500.0;
const NEW_SET: f64 = 1500.0;
/// The bytes of one aggregate of one group, between the stages.
const STATE_BYTES: f64 = 8.0;
/// To set up both stages of a grouping, and the repartition between them.
const SETUP: f64 = 200_000.0;

/// What each group of a grouping holds.
#[derive(Clone, Copy)]
pub(crate) struct GroupShape {
    pub key_width: f64,
    pub aggregates: usize,
    /// Those of the aggregates that keep a text.
    pub texts: usize,
}

impl CostModel {
    /// Each partition groups its own rows, and then their groups are merged.
    pub fn grouping(self, rows: f64, groups: f64, shape: GroupShape) -> f64 {
        let (key_width, aggregates) = (shape.key_width, shape.aggregates);
        let mut per_row =
            by_table_size(FIND, groups) + KEY_BYTE * key_width + UPDATE * aggregates as f64;
        // Without keys, a whole batch's texts are compared at once.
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

    /// To read the rows that groupings, sorts and windows take in, and to group or sort them.
    pub fn blocking(self, scans: Scans) -> f64 {
        let grouping = scans.grouped * (SCAN + FIND[0] + SHUFFLE);
        let sorting = scans.sorted * (SCAN + SORT * (scans.sorted + 2.0).log2());
        (grouping + sorting) / self.partitions
    }

    /// To hold rows until all their readers have ended.
    pub fn buffer(self, rows: Size) -> f64 {
        rows.bytes() * COPY / self.partitions + self.spill(rows, Size::default())
    }
}
