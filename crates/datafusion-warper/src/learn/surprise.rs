use foldhash::HashMap;
use warper_core::{Estimate, TableId, q_error};

/// This many misses in a row mean that the table has changed. By chance, under one count in ten is
/// a miss.
const MISSES: usize = 6;
/// A count outside its estimate's range is a miss only if it is off by more than this factor, since
/// a range can be very narrow.
const MIN_ERROR: f64 = 1.25;
/// The fraction of the table that is assumed to be new after such a run of misses. Arbitrary.
const SURPRISING_SHARE: f64 = 0.5;
const MAX_TABLES: usize = 4096;

/// Notices changes to tables that have no version, from their sizes and counts. Its methods give
/// the fraction of the table that has changed.
#[derive(Default)]
pub(super) struct Surprises(HashMap<TableId, Signs>);

#[derive(Default)]
struct Signs {
    rows: Option<f64>,
    misses: usize,
}

impl Surprises {
    pub fn size(&mut self, table: &TableId, rows: f64) -> Option<f64> {
        let earlier = self.signs(table).rows.replace(rows)?;
        (earlier != rows).then(|| (earlier - rows).abs() / earlier.max(rows))
    }

    pub fn count(&mut self, table: &TableId, expected: Estimate, rows: f64) -> Option<f64> {
        let is_miss = !(expected.low..=expected.high).contains(&rows)
            && q_error(expected.rows, rows, 10.0) > MIN_ERROR;
        let misses = &mut self.signs(table).misses;
        *misses = if is_miss { *misses + 1 } else { 0 };
        (*misses == MISSES).then_some(SURPRISING_SHARE)
    }

    fn signs(&mut self, table: &TableId) -> &mut Signs {
        if self.0.len() >= MAX_TABLES {
            self.0.clear();
        }
        self.0.entry(table.clone()).or_default()
    }
}
