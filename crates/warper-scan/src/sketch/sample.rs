//! Draws a table's sample.
//!
//! Rows are drawn systematically, so a table that is sorted by time is covered evenly. Rows whose
//! keys have many matches are drawn more often, because they decide the size of joins.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, NullArray, RecordBatch, RecordBatchOptions, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::chances::{Chances, DomainMember};
use super::column::ColumnSummariser;
use super::focus::RareFilters;
use super::options::SketchOptions;
use super::table::{DECLARED_KEYS, TableSketch};
use crate::source::Projected;
use crate::{BatchSource, Batches, Result, ScanError, concat_widening};

/// Reads each of the table's columns once, as many at a time as memory allows.
///
/// The first pass draws the rows. The others find them by position.
pub(super) fn draw(
    source: &dyn BatchSource,
    keys: &[DomainMember],
    focus: &RareFilters,
    options: &SketchOptions,
    seed: u64,
) -> Result<TableSketch> {
    let schema = source.schema();
    let keyed = keys
        .iter()
        .flat_map(|(domain, member)| &domain.members[*member].columns);
    let keyed = keyed.copied().collect_vec();
    let passes = |rows| {
        let deciding = Projected::new(keyed.iter().chain(focus.columns()));
        let others = (0..schema.fields().len()).filter(|at| !deciding.as_slice().contains(at));
        let columns = deciding
            .as_slice()
            .iter()
            .copied()
            .chain(others)
            .collect_vec();
        let each = options.columns_per_pass(rows);
        let (first, rest) =
            columns.split_at(each.max(deciding.as_slice().len()).min(columns.len()));
        (
            Projected::new(first),
            rest.chunks(each).map(Projected::new).collect_vec(),
        )
    };

    let (mut first, mut rest) = passes(usize::MAX);
    let part = match keys {
        [] if focus.groups.is_empty() => source.scan_part(first.as_slice())?,
        _ => None,
    };
    let is_part = part.is_some();
    let (batches, rows, rows_read) = match part {
        Some(part) => (part.batches, part.table_rows, part.rows),
        None => {
            let rows = match keys.first() {
                Some((domain, member)) => domain.rows_per_bin[*member].iter().sum::<f64>() as usize,
                None => (source.scan(&[])?.map(|b| Ok(b?.num_rows()))).sum::<Result<_>>()?,
            };
            (first, rest) = passes(rows);
            (source.scan(first.as_slice())?, rows, rows)
        }
    };

    let chances = Chances::new(source, keys, focus, rows_read, options.sample_rows)?;
    let scale = rows as f64 / rows_read.max(1) as f64;
    let stride = rows_read.div_ceil(options.histogram_rows()).max(1);
    let mut rng = StdRng::seed_from_u64(seed);
    let mut draws = SystematicSampler::new(&mut rng);
    let mut weights = Vec::new();
    let mut drawn = DrawnRows::default();
    let mut sample = SampleColumns::new(&schema, keyed.clone(), options.max_sample_bytes());
    let draw_from = |batch: &RecordBatch, start: usize, drawn: &mut DrawnRows| {
        let column = |at| Arc::clone(first.get(batch, at));
        for (row, chance) in (start..).zip(chances.of_rows(&column, batch.num_rows())?) {
            if draws.takes(chance, &mut rng) && weights.len() < options.sample_rows {
                drawn.sample.push(row);
                weights.push((scale / chance) as f32);
            }
        }
        let end = start + batch.num_rows();
        let spread = (start..end)
            .step_by(stride)
            .map(|row| row + rng.random_range(0..stride));
        drawn.histogram.extend(spread.filter(|&row| row < end));
        Ok(())
    };
    let (rows_seen, summarisers) = read(batches, &first, &mut drawn, draw_from, &mut sample)?;
    let summaries = |pass: &Projected, summarisers: Vec<ColumnSummariser>| {
        let summaries = summarisers.into_iter().map(|s| s.finish(rows as f64));
        pass.as_slice().iter().copied().zip(summaries).collect_vec()
    };
    let mut columns = summaries(&first, summarisers);

    for pass in rest {
        let changed = || ScanError::Source("the table changed while it was read".into());
        let batches = if is_part {
            (source.scan_part(pass.as_slice())?.ok_or_else(changed)?).batches
        } else {
            source.scan(pass.as_slice())?
        };
        let (seen, summarisers) = read(batches, &pass, &mut drawn, |_, _, _| Ok(()), &mut sample)?;
        if seen != rows_seen {
            return Err(changed());
        }
        columns.extend(summaries(&pass, summarisers));
    }
    columns.sort_by_key(|(at, _)| *at);
    Ok(TableSketch {
        rows: rows as f64,
        sample: sample.finish(weights.len())?,
        weights,
        columns: columns.into_iter().map(|(_, summary)| summary).collect(),
        keys: Vec::new(),
        cache: Default::default(),
    })
}

/// The positions of the rows for the sample and for the histograms, in order.
#[derive(Default)]
struct DrawnRows {
    sample: Vec<usize>,
    histogram: Vec<usize>,
}

/// Samples and summarises some columns, and counts their rows. `draw` sees each batch first, with
/// the position of its first row.
fn read(
    batches: Batches,
    columns: &Projected,
    drawn: &mut DrawnRows,
    mut draw: impl FnMut(&RecordBatch, usize, &mut DrawnRows) -> Result<()>,
    sample: &mut SampleColumns,
) -> Result<(usize, Vec<ColumnSummariser>)> {
    let mut summarisers = vec![ColumnSummariser::default(); columns.as_slice().len()];
    let mut start = 0;
    for batch in batches {
        let batch = batch?;
        draw(&batch, start, drawn)?;
        let end = start + batch.num_rows();
        let within = |rows: &[usize]| {
            let [from, to] = [start, end].map(|edge| rows.partition_point(|&row| row < edge));
            rows[from..to].iter().map(|row| row - start).collect_vec()
        };
        let rows = within(&drawn.sample).into_iter().map(|row| row as u32);
        sample.push(columns, &batch, &UInt32Array::from_iter_values(rows))?;
        let spread = within(&drawn.histogram);
        for (summariser, column) in summarisers.iter_mut().zip(batch.columns()) {
            summariser.push(column, &spread);
        }
        start = end;
    }
    Ok((start, summarisers))
}

/// Takes one row from each stretch of rows whose chances add up to 1. Its place in the stretch
/// is drawn anew each time, so that periodic data cannot line up with the draws.
struct SystematicSampler {
    /// The part of the current stretch that has gone by.
    passed: f64,
    /// Where in the stretch the row is taken.
    point: f64,
}

impl SystematicSampler {
    fn new(rng: &mut StdRng) -> Self {
        Self {
            passed: 0.0,
            point: rng.random(),
        }
    }

    fn takes(&mut self, chance: f64, rng: &mut StdRng) -> bool {
        if chance >= 1.0 {
            return true;
        }
        let (from, to) = (self.passed, self.passed + chance);
        let taken = (from..to).contains(&self.point);
        self.passed = to;
        if to < 1.0 {
            return taken;
        }
        // The row straddles two stretches. It must keep its chance and be taken at most once
        // (Deville's systematic sampling).
        self.passed = to - 1.0;
        let beyond = !taken && rng.random::<f64>() * from < self.passed;
        self.point = if beyond {
            -1.0
        } else {
            self.passed + rng.random::<f64>() * (1.0 - self.passed)
        };
        taken || beyond
    }
}

/// The sampled rows. Whenever they exceed the cap on bytes, the widest columns are dropped.
struct SampleColumns {
    fields: Vec<Field>,
    parts: Vec<Vec<ArrayRef>>,
    bytes: Vec<usize>,
    keyed: Vec<usize>,
    cap: usize,
}

impl SampleColumns {
    fn new(schema: &Schema, keyed: Vec<usize>, cap: usize) -> Self {
        let fields = schema.fields().iter();
        Self {
            fields: (fields.map(|f| Field::new(f.name(), f.data_type().clone(), true))).collect(),
            parts: vec![Vec::new(); schema.fields().len()],
            bytes: vec![0; schema.fields().len()],
            keyed,
            cap,
        }
    }

    fn push(&mut self, columns: &Projected, batch: &RecordBatch, rows: &UInt32Array) -> Result<()> {
        for (&at, column) in columns.as_slice().iter().zip(batch.columns()) {
            if !rows.is_empty() && !self.fields[at].data_type().is_null() {
                let part = compact(take(column, rows, None)?)?;
                self.bytes[at] += part.get_buffer_memory_size();
                self.parts[at].push(part);
            }
        }
        while self.bytes.iter().sum::<usize>() > self.cap {
            let droppable = (0..self.bytes.len()).filter(|at| !self.keyed.contains(at));
            let widest = droppable.max_by_key(|&at| self.bytes[at]);
            let Some(at) = widest.filter(|&at| self.bytes[at] > 0) else {
                break;
            };
            self.fields[at].set_data_type(DataType::Null);
            (self.parts[at], self.bytes[at]) = Default::default();
        }
        Ok(())
    }

    fn finish(self, rows: usize) -> Result<RecordBatch> {
        let columns = self
            .fields
            .into_iter()
            .zip(self.parts)
            .map(|(field, parts)| {
                let parts: Vec<&dyn Array> = parts.iter().map(Arc::as_ref).collect();
                let column = match field.data_type() {
                    DataType::Null => None,
                    other if parts.is_empty() => Some(arrow::array::new_empty_array(other)),
                    // Lists of dictionaries may overflow. Such a column is left out, so the sketch
                    // still succeeds.
                    _ => concat_widening(&parts).and_then(compact).ok(),
                };
                let column = column.unwrap_or_else(|| Arc::new(NullArray::new(rows)));
                let mut sampled = Field::new(field.name(), column.data_type().clone(), true);
                if let DataType::Dictionary(keys, _) = field.data_type()
                    && field.data_type() != column.data_type()
                {
                    let declared = [(DECLARED_KEYS.to_owned(), keys.to_string())];
                    sampled = sampled.with_metadata(std::collections::HashMap::from(declared));
                }
                (sampled, column)
            });
        let (fields, columns): (Vec<_>, Vec<_>) = columns.unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let schema = Arc::new(Schema::new(fields));
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }
}

/// Lets go of the buffers that a few drawn rows share with their whole batch.
fn compact(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::Dictionary(..) => {
            arrow_select::dictionary::garbage_collect_any_dictionary(array.as_any_dictionary())?
        }
        _ => array,
    })
}
