//! Runs opaque conditions on a sample, within a budget.
//!
//! An opaque condition may cost a thousand times what a comparison does. It runs on as many sampled
//! rows as the budget allows, and the other rows are assumed to pass at the same rate.

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow_select::dictionary::garbage_collect_any_dictionary;
use warper_core::Opaque;

use super::table::TableSketch;
use crate::join::mix;
use crate::{RowFilter, row_filter};

/// The work that the opaque conditions of one table or join get, however cheap the query is.
const FLOOR_NANOS: f64 = 1e6;

/// Beyond that floor, a condition may run on this fraction of the rows that the query itself must
/// run it on.
const SHARE_OF_QUERY: f64 = 0.1;

/// How many sampled rows a condition may run on, if it is one of `conditions` and the query
/// evaluates it on `reaching` rows.
pub(super) fn affordable_rows(nanos_per_row: f64, reaching: f64, conditions: usize) -> usize {
    let floor = FLOOR_NANOS / conditions as f64 / nanos_per_row.max(1.0);
    (floor + SHARE_OF_QUERY * reaching) as usize
}

/// Some of a sample's values, and the type that they have in their table.
pub(super) type Values = (ArrayRef, DataType);

/// The values of `column` in the given sampled rows, or in all. `None` if it was left out.
pub(super) fn values(
    table: &TableSketch,
    column: usize,
    rows: Option<&UInt32Array>,
) -> Option<Values> {
    let all = table.sampled(column)?;
    let values = rows.map_or(Ok(all.clone()), |rows| take(all, rows, None));
    Some((values.ok()?, table.declared_type(column)))
}

/// The rows that pass `filter`, or `None` if it fails.
pub(super) fn evaluate(
    filter: &dyn RowFilter,
    columns: &[Values],
    rows: usize,
) -> Option<BooleanBuffer> {
    let is_declared = |(values, declared): &Values| values.data_type() == declared;
    // If the sample had to widen a dictionary's keys, cast it back in pieces that are small enough
    // for the original key type.
    let step = if columns.iter().all(is_declared) {
        rows.max(1)
    } else {
        i8::MAX as usize
    };
    let mut passing = BooleanBufferBuilder::new(rows);
    for start in (0..rows).step_by(step) {
        let len = step.min(rows - start);
        let piece = |column: &Values| {
            let values = column.0.slice(start, len);
            if is_declared(column) {
                return Some(values);
            }
            let used = garbage_collect_any_dictionary(values.as_any_dictionary_opt()?).ok()?;
            cast(&used, &column.1).ok()
        };
        let pieces: Vec<_> = columns.iter().map(piece).collect::<Option<_>>()?;
        passing.append_buffer(&filter.mask(&pieces, len).ok().filter(|m| m.len() == len)?);
    }
    Some(passing.finish())
}

/// One opaque filter on one sample.
pub(super) struct BudgetedFilter<'a> {
    table: &'a TableSketch,
    opaque: &'a Opaque<usize>,
    filter: &'a dyn RowFilter,
    pub nanos_per_row: f64,
    /// How many more rows the filter may run on.
    pub allowed: usize,
    /// The rows whose outcome was computed or guessed, and those of them that pass.
    settled: BooleanBuffer,
    passing: BooleanBuffer,
    /// The fraction of rows that passed in the filter's last run.
    rate: f64,
    /// The variance that the latest guesses add to the logarithm of a count.
    pub variance: f64,
}

impl<'a> BudgetedFilter<'a> {
    /// `None` if the filter has no evaluator, or reads a column that was left out.
    pub fn new(table: &'a TableSketch, opaque: &'a Opaque<usize>) -> Option<Self> {
        let filter = row_filter(opaque).ok()?;
        let width = |&column: &usize| table.sampled(column).and(table.width(column));
        let widths: Vec<_> = opaque.columns.iter().map(width).collect::<Option<_>>()?;
        let nothing = BooleanBuffer::new_unset(table.sampled_rows());
        Some(Self {
            table,
            opaque,
            filter,
            nanos_per_row: filter.nanos_per_row(&widths),
            allowed: 0,
            settled: nothing.clone(),
            passing: nothing,
            rate: 0.5,
            variance: 0.0,
        })
    }

    /// Those of `rows` that pass, or `None` if the filter fails on them.
    pub fn among(&mut self, rows: &BooleanBuffer) -> Option<BooleanBuffer> {
        let open = rows & &!&self.settled;
        let count = open.count_set_bits();
        let tried = evenly(&open, self.allowed, self.opaque.key);
        self.allowed = self.allowed.saturating_sub(count);
        let mut passing = self.run(&tried)?;

        let guessed = &open & &!&tried;
        let guesses = guessed.count_set_bits() as f64;
        let (tries, hits) = (count as f64 - guesses, passing.count_set_bits() as f64);
        if tries > 0.0 {
            let weight = |rows| self.table.weight_of(rows);
            // Adding half a passing and half a failing row keeps the rate of a few tries from being
            // 0 or 1.
            self.rate = (weight(&passing) / weight(&tried) * tries + 0.5) / (tries + 1.0);
        }
        self.variance = (guesses / count.max(1) as f64).powi(2) * (1.0 - self.rate) / (hits + 0.5);
        let assumed_passing = (self.rate * guesses).round() as usize;
        passing = &passing | &evenly(&guessed, assumed_passing, !self.opaque.key);

        self.settled = &self.settled | &open;
        self.passing = &self.passing | &passing;
        Some(&self.passing & rows)
    }

    fn run(&self, rows: &BooleanBuffer) -> Option<BooleanBuffer> {
        let count = rows.count_set_bits();
        let some =
            (count < rows.len()).then(|| UInt32Array::from_iter_values(rows.set_indices_u32()));
        let columns = self.opaque.columns.iter();
        let columns = columns.map(|&column| values(self.table, column, some.as_ref()));
        let passing = evaluate(self.filter, &columns.collect::<Option<Vec<_>>>()?, count)?;
        Some(match some {
            Some(some) => only(
                passing.set_indices().map(|at| some.value(at) as usize),
                rows.len(),
            ),
            None => passing,
        })
    }
}

/// Up to `count` of `rows`: one from each of that many stretches, at a place that `seed` picks.
fn evenly(rows: &BooleanBuffer, count: usize, seed: u64) -> BooleanBuffer {
    if count >= rows.count_set_bits() {
        return rows.clone();
    }
    let all = Vec::from_iter(rows.set_indices());
    let pick = |stretch: usize| {
        let [from, to] = [stretch, stretch + 1].map(|edge| edge * all.len() / count);
        all[from + mix(seed ^ stretch as u64) as usize % (to - from)]
    };
    only((0..count).map(pick), rows.len())
}

fn only(rows: impl Iterator<Item = usize>, len: usize) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(len);
    bits.append_n(len, false);
    rows.for_each(|row| bits.set_bit(row, true));
    bits.finish()
}
