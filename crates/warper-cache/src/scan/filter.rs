//! Tests a block's rows before their other columns are copied.
//!
//! Tests run in the order of their time per dropped row, as measured on earlier blocks. An optional
//! test runs again above the scan, so here it runs only if that saves time.

use std::time::Instant;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use itertools::Itertools;
use parking_lot::Mutex;

use super::conditions::Test;
use super::layout::{Bound, Layout};
use crate::block::{Block, Rows};

/// About what it takes to copy a value out of a block, in nanoseconds.
const COPY_NANOS: f64 = 0.5;
/// A test that does not save time is tried again after this many blocks, since the data and the
/// dynamic filters change.
const RETRY_BLOCKS: usize = 16;

pub(super) struct Filter {
    tests: Vec<Test>,
    /// The ratio of the partitions that run the optional tests above the scan to the scan's own.
    spread: f64,
    records: Mutex<Vec<Record>>,
}

/// The recent selectivity and cost of a test.
#[derive(Clone, Copy, Default)]
struct Record {
    /// The fraction of rows that pass. `None` until the test has run.
    share_passing: Option<f64>,
    nanos_per_row: f64,
    idle_blocks: usize,
}

impl Record {
    fn add(&mut self, share: f64, nanos: f64) {
        // A slow run may only mean that the thread was descheduled, so the time rises only slowly.
        self.nanos_per_row = match self.share_passing {
            Some(_) => nanos
                .min(2.0 * self.nanos_per_row)
                .midpoint(self.nanos_per_row),
            None => nanos,
        };
        self.share_passing = Some(share.midpoint(self.share_passing.unwrap_or(share)));
        self.idle_blocks = 0;
    }

    fn nanos_per_dropped_row(&self) -> f64 {
        (self.share_passing).map_or(0.0, |share| self.nanos_per_row / (1.0 - share).max(1e-6))
    }
}

impl Filter {
    pub fn new(tests: Vec<Test>, spread: f64) -> Self {
        let records = Mutex::new(vec![Record::default(); tests.len()]);
        Self {
            tests,
            spread,
            records,
        }
    }

    /// The rows of a block of `size` rows that pass the tests, or `None` if all do. `blocks` gives
    /// the block of each tested part.
    pub fn select<'b>(
        &self,
        layout: &Layout,
        blocks: &impl Fn(usize) -> &'b Block,
        size: usize,
    ) -> Result<Option<UInt32Array>> {
        let mut records = self.records.lock();
        let tests = layout.tests.iter().enumerate();
        let mut tests = Vec::from_iter(tests.filter_map(|(at, test)| Some((at, test.as_ref()?))));
        let rank = |at: usize| records[at].nanos_per_dropped_row();
        tests.sort_by(|a, b| rank(a.0).total_cmp(&rank(b.0)));

        let mut left = Selection { rows: None, size };
        let (mut put_off, mut has_failed) = (Vec::new(), false);
        for (place, &(at, test)) in tests.iter().enumerate() {
            if left.len() == 0 {
                break;
            }
            let later = tests[place + 1..]
                .iter()
                .map(|(at, _)| records[*at].nanos_per_row);
            let saved = COPY_NANOS * layout.parts.len() as f64 + later.sum::<f64>() / self.spread;
            let record = &mut records[at];
            let is_due = record.idle_blocks >= RETRY_BLOCKS;
            if !(self.tests[at].is_required || is_due || self.pays(record, saved)) {
                record.idle_blocks += 1;
                put_off.push((at, test));
                continue;
            }
            let (started, before) = (Instant::now(), left.len() as f64);
            if left.narrow(test, blocks).is_err() {
                has_failed = true;
                put_off.push((at, test));
            }
            let nanos = started.elapsed().as_nanos() as f64;
            record.add(left.len() as f64 / before, nanos / before);
        }
        if !has_failed {
            return Ok(left.rows);
        }
        // A test may raise an error on rows that an earlier test in the query would drop. So the
        // optional tests run first, and then the required ones in their written order.
        put_off.sort_by_key(|&(at, _)| (self.tests[at].is_required, at));
        for (at, test) in put_off {
            match left.narrow(test, blocks) {
                Err(error) if self.tests[at].is_required => return Err(error),
                _ => {}
            }
        }
        Ok(left.rows)
    }

    /// Whether an optional test saves time, if each dropped row saves `saved` nanoseconds in
    /// addition to the test's own second run above the scan.
    fn pays(&self, record: &Record, saved: f64) -> bool {
        let own = record.nanos_per_row;
        (record.share_passing).is_none_or(|share| (1.0 - share) * (saved + own / self.spread) > own)
    }
}

struct Selection {
    rows: Option<UInt32Array>,
    size: usize,
}

impl Selection {
    fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.size, UInt32Array::len)
    }

    fn narrow<'b>(&mut self, test: &Bound, blocks: &impl Fn(usize) -> &'b Block) -> Result<()> {
        let passing = passing(test, blocks, self.rows.as_ref(), self.len())?;
        let count = passing.count_set_bits();
        if count < self.len() {
            let mut kept = Vec::with_capacity(count);
            match &self.rows {
                Some(rows) => kept.extend(passing.set_indices().map(|at| rows.value(at))),
                None => kept.extend(passing.set_indices_u32()),
            }
            self.rows = Some(kept.into());
        }
        Ok(())
    }
}

fn passing<'b>(
    test: &Bound,
    blocks: &impl Fn(usize) -> &'b Block,
    rows: Rows,
    count: usize,
) -> Result<BooleanBuffer> {
    // Test each distinct value once. An error may come from the value of a row that is already
    // dropped, so after an error the rows themselves are tested.
    if let [part] = test.parts[..]
        && let Block::Coded(coded) = blocks(part)
        && let distinct = coded.distinct()
        && distinct.len() < count
        && let Ok(outcomes) = outcomes(test, vec![distinct.clone()], distinct.len())
    {
        return Ok(coded.spread(&outcomes, rows));
    }
    let values = test.parts.iter().map(|&part| blocks(part).values(rows));
    outcomes(test, values.try_collect()?, count)
}

fn outcomes(test: &Bound, values: Vec<ArrayRef>, count: usize) -> Result<BooleanBuffer> {
    let outcomes = test.evaluate(values, count)?;
    let outcomes = as_boolean_array(&outcomes[0])?;
    Ok(match outcomes.nulls() {
        Some(known) => outcomes.values() & known.inner(),
        None => outcomes.values().clone(),
    })
}
