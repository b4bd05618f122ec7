use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use rayon::prelude::*;
use warper_core::Filter;

use super::block::{self, Block, Clause, Packed, Passed};
use super::coding::Coding;
use super::{bits, keys, mask};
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
    let plan = Plan::new(&source.schema(), predicates)?;
    let zeros = || vec![0; predicates.len()];
    source
        .scan(&plan.scanned)?
        .flat_map(blocks)
        .par_bridge()
        .try_fold(zeros, |mut counts, batch| {
            plan.count(&batch?, &mut counts)?;
            Ok(counts)
        })
        .try_reduce(zeros, |a, b| Ok(block::add(a, b)))
}

fn blocks(batch: Result<RecordBatch>) -> Vec<Result<RecordBatch>> {
    let batch = match batch {
        Ok(batch) => batch,
        error => return vec![error],
    };
    let rows = batch.num_rows();
    let block = |start: usize| Ok(batch.slice(start, BLOCK_ROWS.min(rows - start)));
    (0..rows).step_by(BLOCK_ROWS).map(block).collect()
}

/// The column of a range or set filter.
pub fn keyed_column(filter: &Filter) -> Option<usize> {
    match filter {
        Filter::Range { column, .. } | Filter::In { column, .. } => Some(*column),
        Filter::Distance(_) | Filter::Opaque(_) => None,
    }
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

/// A range or set filter in the keys of `codings`, or `None` if it is of another kind or column.
pub fn clause(
    filter: &Filter,
    schema: &Schema,
    codings: &[(usize, Coding)],
) -> Option<Result<Clause>> {
    let column = keyed_column(filter)?;
    let slot = codings.iter().position(|(coded, _)| *coded == column)?;
    let data_type = schema.field(column).data_type();
    let spans = keys::spans(filter, |value| codings[slot].1.literal(value, data_type));
    Some(spans.map(|spans| Clause { slot, spans }))
}

struct Plan<'a> {
    /// The columns to read, in ascending order.
    scanned: Vec<usize>,
    /// The columns to pack.
    codings: Vec<(usize, Coding)>,
    /// Each predicate's range and set filters, and its others.
    predicates: Vec<(Vec<Clause>, Vec<&'a Filter>)>,
}

impl<'a> Plan<'a> {
    fn new(schema: &Schema, predicates: &[&'a [Filter]]) -> Result<Self> {
        let filters = || predicates.iter().copied().flatten();
        let read = |filter: &'a Filter| filter.opaque().map_or(filter.columns(), |o| &o.columns);
        let scanned = Vec::from_iter(BTreeSet::from_iter(filters().flat_map(read).copied()));
        check_columns(schema, &scanned)?;

        let coding = |column| {
            let filters = filters().filter(|filter| keyed_column(filter) == Some(column));
            let data_type = schema.field(column).data_type();
            (column, Coding::for_filters(data_type, filters))
        };
        let keyed = BTreeSet::from_iter(filters().filter_map(keyed_column));
        let codings: Vec<_> = keyed.into_iter().map(coding).collect();

        let split = |filters: &&'a [Filter]| {
            let clauses = filters.iter().filter_map(|f| clause(f, schema, &codings));
            let others = filters.iter().filter(|f| keyed_column(f).is_none());
            Ok((clauses.collect::<Result<_>>()?, others.collect()))
        };
        Ok(Self {
            predicates: predicates.iter().map(split).collect::<Result<_>>()?,
            scanned,
            codings,
        })
    }

    fn count(&self, batch: &RecordBatch, counts: &mut [u64]) -> Result<()> {
        let column = |index| Arc::clone(batch.column(self.scanned.partition_point(|&c| c < index)));
        let pack = |(index, coding): &(usize, Coding)| {
            let array = column(*index);
            Ok(Packed::new(coding.encode(&array)?, array.logical_nulls()))
        };
        let block = Block {
            rows: batch.num_rows(),
            columns: self.codings.iter().map(pack).collect::<Result<_>>()?,
        };
        let mut words = Vec::new();
        for ((clauses, others), count) in self.predicates.iter().zip(counts) {
            if others.is_empty() {
                *count += block.count(clauses, &mut words);
                continue;
            }
            match block.select(clauses, &mut words) {
                Passed::None => continue,
                Passed::All => bits::fill(&mut words, block.rows),
                Passed::Some => {}
            }
            for filter in others {
                mask::retain(filter, &column, block.rows, &mut words)?;
            }
            *count += bits::count(&words);
        }
        Ok(())
    }
}
