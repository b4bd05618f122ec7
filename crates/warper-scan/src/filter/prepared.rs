use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, new_empty_array};
use rayon::prelude::*;
use warper_core::Filter;

use super::block::{self, Block, Packed};
use super::coding::Coding;
use super::conjunctions::clause;
use super::keys::{Numbers, OrderedNumber, with_values};
use super::stream::{check_columns, count_filters};
use crate::{BatchSource, Result, ScanError, concat_widening};

/// Smaller blocks are more often decided by their minimum and maximum, but each must be checked.
const BLOCK_ROWS: usize = 4096;

/// Rows are sorted into at most `2^CELL_BITS` cells, whose counters fit the L2 cache.
const CELL_BITS: usize = 18;

/// Rows sampled for a column's quantiles. Arbitrary: poor quantiles cost only speed.
const QUANTILE_SAMPLE: usize = 4096;

/// A copy of some columns of a table, arranged to count many predicates.
///
/// Rows are clustered on all those columns at once, so a predicate takes or skips most blocks
/// whole. Preparing costs about as much as a few thousand predicates do in [`count_filters`].
pub struct PreparedTable {
    source: Arc<dyn BatchSource>,
    codings: Vec<(usize, Coding)>,
    blocks: Vec<Block>,
    rows: usize,
}

impl PreparedTable {
    /// Reads `columns` of a table of up to 2^32 - 1 rows. Put the most filtered ones first.
    pub fn new(source: Arc<dyn BatchSource>, columns: &[usize]) -> Result<Self> {
        let schema = source.schema();
        check_columns(&schema, columns)?;
        let batches = source.scan(columns)?.collect::<Result<Vec<_>>>()?;
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        if u32::try_from(rows).is_err() {
            return Err(ScanError::Unsupported(format!("{rows} rows in memory")));
        }
        let pack = |(slot, &column): (usize, &usize)| {
            let parts: Vec<_> = batches.iter().map(|b| b.column(slot).as_ref()).collect();
            let array = if parts.is_empty() {
                new_empty_array(schema.field(column).data_type())
            } else {
                concat_widening(&parts)?
            };
            let coding = Coding::for_values(&array)?;
            let packed = Packed::new(coding.encode(&array)?, array.logical_nulls());
            Ok(((column, coding), packed))
        };
        let packed = columns.par_iter().enumerate().map(pack);
        let (codings, packed): (_, Vec<_>) = packed.collect::<Result<_>>()?;
        let block = |rows: &[u32]| Block {
            rows: rows.len(),
            columns: packed.iter().map(|column| column.take(rows)).collect(),
        };
        let order = z_order(&packed, rows);
        Ok(Self {
            blocks: order.par_chunks(BLOCK_ROWS).map(block).collect(),
            source,
            codings,
            rows,
        })
    }

    /// How many rows the table has.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Counts the rows that pass each conjunction of filters, on rayon's current pool.
    ///
    /// Conjunctions with an opaque filter, or with a column that was not prepared, share a scan of
    /// the source.
    pub fn count(&self, predicates: &[&[Filter]]) -> Result<Vec<u64>> {
        let schema = self.source.schema();
        let (mut compiled, mut streamed) = (Vec::new(), Vec::new());
        for (position, filters) in predicates.iter().enumerate() {
            let clauses = filters.iter().map(|f| clause(f, &schema, &self.codings));
            match clauses.collect::<Option<Result<Vec<_>>>>() {
                Some(clauses) => compiled.push((position, clauses?)),
                None => streamed.push(position),
            }
        }
        let zeros = || vec![0; predicates.len()];
        let count = |mut counts: Vec<u64>, block: &Block| {
            let mut words = Vec::new();
            for (position, clauses) in &compiled {
                counts[*position] += block.select(clauses, &mut words).count(block.rows, &words);
            }
            counts
        };
        let counts = self.blocks.par_iter().fold(zeros, count);
        let mut counts = counts.reduce(zeros, block::add);

        let rest: Vec<_> = streamed.iter().map(|&p| predicates[p]).collect();
        let rest = count_filters(self.source.as_ref(), &rest)?;
        for (position, count) in streamed.into_iter().zip(rest) {
            counts[position] = count;
        }
        Ok(counts)
    }
}

impl fmt::Debug for PreparedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = f.debug_struct("PreparedTable");
        table.field("rows", &self.rows).finish_non_exhaustive()
    }
}

/// The rows, sorted by the interleaved bits of their quantile in each column.
fn z_order(columns: &[Packed], rows: usize) -> Vec<u32> {
    let columns = &columns[..columns.len().min(CELL_BITS)];
    let mut cells = vec![0; rows];
    for (slot, column) in columns.iter().enumerate() {
        // The bits of the cell that this column sets, least significant first.
        let bits: Vec<_> = (0..CELL_BITS - slot)
            .rev()
            .step_by(columns.len())
            .rev()
            .collect();
        with_values!(column.offsets(), |keys| add_quantiles(
            keys, &bits, &mut cells
        ));
    }
    let mut next = vec![0; 1 << CELL_BITS];
    cells.iter().for_each(|&cell| next[cell as usize] += 1);
    next.iter_mut()
        .fold(0, |start, size| start + std::mem::replace(size, start));
    let mut order = vec![0; rows];
    for (row, &cell) in cells.iter().enumerate() {
        order[next[cell as usize]] = row as u32;
        next[cell as usize] += 1;
    }
    order
}

fn add_quantiles<T: OrderedNumber>(values: &[T], bits: &[usize], cells: &mut [u32]) {
    let step = values.len().div_ceil(QUANTILE_SAMPLE).max(1);
    let mut sample: Vec<_> = values.iter().step_by(step).map(|v| v.key()).collect();
    if sample.is_empty() {
        return;
    }
    sample.sort_unstable();
    let bits = &bits[bits.len().saturating_sub(QUANTILE_SAMPLE.ilog2() as usize)..];
    let quantiles = 1 << bits.len();
    let cuts: Vec<_> = (1..quantiles)
        .map(|q| sample[q * sample.len() / quantiles])
        .collect();
    let spread = |q: usize| (0..bits.len()).map(move |i| (q as u32 >> i & 1) << bits[i]);
    let spread: Vec<u32> = (0..quantiles).map(|q| spread(q).sum()).collect();
    cells.par_iter_mut().zip(values).for_each(|(cell, value)| {
        *cell |= spread[cuts.partition_point(|&cut| cut <= value.key())];
    });
}
