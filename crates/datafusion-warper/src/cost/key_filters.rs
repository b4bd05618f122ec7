use datafusion::arrow::datatypes::DataType;

use super::joins::{COPY, INSERT, LOOKUP, SCAN, SHUFFLE};
use super::{CostModel, Size};
use crate::plan::Filtering;

/// To collect a key and put it in its set.
const SEND: f64 = 3.0;
/// To set up an exchange of keys, and the nodes at its ends.
const SETUP: f64 = 20_000.0;
/// To test a row's key.
const TEST: f64 = 1.2;
/// To hash a key before it is looked up.
const HASH: f64 = 2.0;
/// To decode a value of a Parquet column, and to step over it instead. Both decompress its page.
const DECODE: f64 = 4.0;
const SKIP: f64 = 2.0;
/// To switch from skipping values to decoding one. If more than a few rows in a hundred pass, the
/// Parquet reader decodes all rows.
const SELECT: f64 = 96.0;
/// To keep a row's tested columns until the second pass, which decodes the other columns.
const SECOND_PASS: f64 = 1.0;
/// DataFusion evaluates the rest of an `AND` only on the rows that have passed so far, if those are
/// at most this fraction of the batch.
const MOST_PRESELECTED: f64 = 0.2;
/// To copy such a row out of its batch, and to copy its result back.
const PRESELECT: f64 = 30.0;

/// Work that is done for a row on its way from a scan to a join. A key filter saves this work for
/// the rows that it drops.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Decoding the row from Parquet, with this many columns.
    Decode(usize),
    Shuffle,
    Probe,
    /// Adding the row to a hash table or a sort.
    Insert,
}

impl CostModel {
    /// Whether skipping all of these `rows` would save more than a key filter costs to set up.
    pub fn may_gain_by_key_filter(self, rows: f64) -> bool {
        rows * SCAN / self.partitions > SETUP
    }

    /// The net saving of a key filter that passes the fraction `share` of `rows`, so that the other
    /// rows skip `steps`. `keys` is the number of build-side keys that still have to be collected.
    pub fn key_filter_gain(self, keys: f64, rows: Size, share: f64, steps: &[Step]) -> f64 {
        let work = steps.iter().map(|step| match *step {
            Step::Decode(columns) => {
                columns.saturating_sub(1) as f64 * saved_per_value(share).max(0.0)
            }
            Step::Shuffle => SHUFFLE + COPY * rows.width,
            Step::Probe => HASH + LOOKUP[0],
            Step::Insert => INSERT[0] + COPY * rows.width,
        });
        let saved = (1.0 - share) * work.sum::<f64>() - TEST - share * (TEST + COPY * rows.width);
        let sending = if keys > 0.0 { SETUP + keys * SEND } else { 0.0 };
        rows.rows * saved / self.partitions - sending
    }

    /// The saving from running a key filter before a table's own filters, if it passes the fraction
    /// `share` of the rows.
    pub fn going_first_gain(self, Filtering { rows, nanos }: Filtering, share: f64) -> f64 {
        let saved = (1.0 - share) * nanos - TEST - share * PRESELECT;
        match share <= MOST_PRESELECTED {
            true => rows * saved.max(0.0) / self.partitions,
            false => 0.0,
        }
    }

    /// The cost of a scan that decodes `rows` rows and evaluates this many `tests` on each.
    /// `columns` is the sum of the columns' decoding weights.
    pub fn filtered_scan(self, rows: f64, columns: f64, tests: usize) -> f64 {
        SETUP + rows * (columns * DECODE + tests as f64 * TEST) / self.partitions
    }

    /// The saving if a Parquet scan of `rows` decodes its untested columns only for the fraction
    /// `share` that passes. `columns` is the sum of their decoding weights.
    pub fn late_decoding_gain(self, rows: f64, columns: f64, share: f64) -> f64 {
        rows * (columns * saved_per_value(share) - SECOND_PASS) / self.partitions - SETUP
    }
}

/// The time to decode one value of this type, relative to a number.
pub(crate) fn decoding_weight(data_type: &DataType) -> f64 {
    if data_type.is_primitive() { 1.0 } else { 3.0 }
}

fn saved_per_value(share: f64) -> f64 {
    DECODE - SKIP - share * (DECODE + SELECT)
}
