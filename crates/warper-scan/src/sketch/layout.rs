//! Where in a table a column's values lie. The sample keeps the table's order.

use itertools::Itertools;

use super::table::TableSketch;
use crate::value_at;

/// How many stretches of the table are examined, and how many sampled rows are read in each.
const STRETCHES: usize = 32;
const PROBES: usize = 8;

impl TableSketch {
    /// About the least and the greatest value of a numeric column.
    pub fn range(&self, column: usize) -> Option<[f64; 2]> {
        self.columns.get(column)?.range()
    }

    /// Roughly the fraction of the table's blocks of `block_rows` rows whose values in `column` all
    /// lie on one side of a range, so that pruning would skip them. It is 0 unless the column is
    /// more or less sorted.
    pub fn share_outside(&self, column: usize, [low, high]: [f64; 2], block_rows: f64) -> f64 {
        let (sampled, values) = (self.sampled_rows(), self.sample.column(column));
        let span = ((sampled as f64 * block_rows / self.rows) as usize).max(PROBES);
        let Some(last_start) = sampled.checked_sub(span) else {
            return 0.0;
        };
        let is_outside = |stretch: &usize| {
            let start = last_start * stretch / (STRETCHES - 1);
            let rows = (0..PROBES).map(|probe| start + (span - 1) * probe / (PROBES - 1));
            let probed = rows.filter_map(|row| value_at(values, row)?.as_f64());
            // Widen the observed range by its width on each side, to allow for the rows that were
            // not read.
            (probed.minmax().into_option()).is_some_and(|(least, most)| {
                least - (most - least) > high || most + (most - least) < low
            })
        };
        (0..STRETCHES).filter(is_outside).count() as f64 / STRETCHES as f64
    }
}
