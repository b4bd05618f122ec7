use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use rayon::prelude::*;
use warper_core::Filter;

use super::block;
use super::conjunctions::PackedColumns;
use crate::source::Projected;
use crate::{BatchSource, Result, ScanError};

/// DataFusion's batch size. A few packed columns of this length stay in the L2 cache.
const BLOCK_ROWS: usize = 8192;

/// Counts the rows of `source` that pass each conjunction of filters.
///
/// The table is read once and need not fit in memory. Work runs on rayon's current pool.
pub fn count_filters(source: &dyn BatchSource, predicates: &[&[Filter]]) -> Result<Vec<u64>> {
    if predicates.is_empty() {
        return Ok(Vec::new());
    }
    let (schema, filters) = (source.schema(), || predicates.iter().copied().flatten());
    let columns = Projected::new(filters().flat_map(columns_read));
    check_columns(&schema, columns.as_slice())?;
    let packing = PackedColumns::new(&schema, filters());
    let conjunctions = predicates.iter().map(|p| packing.conjunction(&schema, p));
    let conjunctions = conjunctions.collect::<Result<Vec<_>>>()?;
    let zeros = || vec![0; predicates.len()];
    source
        .scan(columns.as_slice())?
        .flat_map(blocks)
        .par_bridge()
        .try_fold(zeros, |mut counts, batch| {
            let (batch, mut words) = (batch?, Vec::new());
            let column = |at| Arc::clone(columns.get(&batch, at));
            let block = packing.pack(&column, batch.num_rows())?;
            for (conjunction, count) in conjunctions.iter().zip(&mut counts) {
                let passed = conjunction.select(&block, &column, &mut words)?;
                *count += passed.count(block.rows, &words);
            }
            Ok(counts)
        })
        .try_reduce(zeros, |a, b| Ok(block::add(a, b)))
}

/// Cuts a batch into runs that fit the cache.
pub fn blocks(batch: Result<RecordBatch>) -> Vec<Result<RecordBatch>> {
    let batch = match batch {
        Ok(batch) => batch,
        error => return vec![error],
    };
    let rows = batch.num_rows();
    let block = |start: usize| Ok(batch.slice(start, BLOCK_ROWS.min(rows - start)));
    (0..rows).step_by(BLOCK_ROWS).map(block).collect()
}

fn columns_read(filter: &Filter) -> &[usize] {
    filter.opaque().map_or(filter.columns(), |o| &o.columns)
}

/// Refuses a column that the table does not have.
pub fn check_columns(schema: &Schema, columns: &[usize]) -> Result<()> {
    let width = schema.fields().len();
    match columns.iter().find(|&&column| column >= width) {
        Some(column) => Err(ScanError::Unsupported(format!(
            "column {column} of a table with {width}"
        ))),
        None => Ok(()),
    }
}
