//! A sketch from a glimpse of a table, for a query that cannot wait for all of it to be read.
//! It has only some columns and no key bins, so its joins are estimated from distinct counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use foldhash::HashSet;
use itertools::Itertools;
use rayon::prelude::*;
use warper_core::TableId;

use super::column::{ColumnSummary, extrapolate_distinct};
use super::focus::RareFilters;
use super::options::SketchOptions;
use super::sample;
use super::sketches::Sketches;
use super::table::TableSketch;
use crate::join::KeyCodes;
use crate::{BatchSource, MemorySource, Result, Sources};

/// With fewer runs of equal values than this, a glimpse does not show how long the runs are.
const MIN_STRETCHES: usize = 64;

impl Sketches {
    /// These sketches, and a rough one of some `columns` of each table that has none. Tables
    /// that offer no [glimpse](BatchSource::glimpse), or cannot be read, get none.
    pub fn with_rough(
        &self,
        sources: &Sources,
        columns: &BTreeMap<TableId, BTreeSet<usize>>,
        options: &SketchOptions,
    ) -> Self {
        let new = (columns.par_iter())
            .filter(|(table, own)| self.table(table).is_none() && !own.is_empty());
        let rough = new.filter_map(|(table, columns)| {
            let columns = Vec::from_iter(columns.iter().copied());
            let sketch = rough_sketch(sources.get(table).ok()?, &columns, options).ok()??;
            Some((table.clone(), Arc::new(sketch)))
        });
        let mut all = self.clone();
        all.tables.extend(rough.collect::<Vec<_>>());
        all
    }
}

fn rough_sketch(
    source: &dyn BatchSource,
    columns: &[usize],
    options: &SketchOptions,
) -> Result<Option<TableSketch>> {
    let Some(part) = source.glimpse(columns)? else {
        return Ok(None);
    };
    let batches: Vec<_> = part.batches.try_collect()?;
    let seen = MemorySource::new(Arc::new(source.schema().project(columns)?), batches.clone());
    let mut sketch = sample::draw(&seen, &[], &RareFilters::default(), options, options.seed)?;
    let scale = part.table_rows as f64 / sketch.rows.max(1.0);
    sketch.rows = part.table_rows as f64;
    (sketch.weights.iter_mut()).for_each(|weight| *weight *= scale as f32);
    for (at, summary) in sketch.columns.iter_mut().enumerate() {
        summary.distinct = distinct(&batches, at, scale).ok();
    }
    with_all_columns(sketch, columns, source.schema()).map(Some)
}

/// Estimates a column's distinct values. Neighbouring rows are not independent draws: the lines of
/// an order, for example, lie side by side. So each run of equal values counts as one draw.
fn distinct(batches: &[RecordBatch], column: usize, scale: f64) -> Result<f64> {
    let mut values = Vec::new();
    for batch in batches {
        values.extend(KeyCodes::new([batch.column(column)])?.iter().flatten());
    }
    let stretches = values.iter().dedup().count();
    let draws = if stretches < MIN_STRETCHES {
        values.len()
    } else {
        stretches
    };
    let distinct = values.into_iter().collect::<HashSet<_>>().len();
    Ok(extrapolate_distinct(
        distinct as f64,
        draws.max(1) as f64,
        scale,
    ))
}

/// Expands a sketch of only `columns` to the whole `schema`, with the other columns left out.
fn with_all_columns(
    sketch: TableSketch,
    columns: &[usize],
    schema: SchemaRef,
) -> Result<TableSketch> {
    let left_out: ArrayRef = Arc::new(NullArray::new(sketch.sampled_rows()));
    let each = schema.fields().iter().enumerate().map(|(at, field)| {
        let (values, summary) = match columns.binary_search(&at) {
            Ok(read) => (sketch.sample.column(read), sketch.columns[read].clone()),
            Err(_) => (&left_out, ColumnSummary::unread(field.data_type())),
        };
        let field = field.as_ref().clone().with_nullable(true);
        (
            (
                field.with_data_type(values.data_type().clone()),
                Arc::clone(values),
            ),
            summary,
        )
    });
    let ((fields, values), columns): ((Vec<_>, Vec<_>), _) = each.unzip();
    Ok(TableSketch {
        sample: RecordBatch::try_new(Arc::new(Schema::new(fields)), values)?,
        columns,
        ..sketch
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn a_glimpse_tells_the_distinct_values_of_clustered_and_scattered_columns() {
        const ROWS: i64 = 4_000_000;
        let scattered = |row: i64| (crate::join::mix(row as u64) % 50_000) as i64;
        type Column = fn(i64) -> i64;
        let columns: [(Column, f64); 4] = [
            (|row| row, 4e6),
            (|row| row / 5, 8e5),
            (scattered, 5e4),
            (|row| row / 1_000_000, 4.0),
        ];
        for (value, expected) in columns {
            let runs = (0..4).map(|run| {
                let rows = (0..2000).map(|row| value(run * ROWS / 4 + row));
                RecordBatch::try_from_iter([(
                    "v",
                    Arc::new(Int64Array::from_iter_values(rows)) as _,
                )])
            });
            let runs: Vec<_> = runs.try_collect().unwrap();
            let ratio = distinct(&runs, 0, ROWS as f64 / 8000.0).unwrap() / expected;
            assert!((0.8..1.25).contains(&ratio), "{ratio} times {expected}");
        }
    }
}
