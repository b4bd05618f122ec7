//! Rows are drawn systematically, so a table that is sorted by time is covered evenly. Rows
//! whose keys have many partners are drawn more often, because they decide the size of joins.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, NullArray, RecordBatch, RecordBatchOptions, UInt32Array,
};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, Schema};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::chances::{Chances, Key};
use super::column::{ColumnSummariser, ColumnSummary};
use super::focus::Focus;
use super::{SketchOptions, TableSketch};
use crate::{BatchSource, Result};

/// Histograms are made from this many times more rows than the sample has.
const HISTOGRAM_ROWS_PER_SAMPLED: usize = 8;

/// Reads all of the table's columns once.
pub(super) fn draw(
    source: &dyn BatchSource,
    keys: &[Key],
    focus: &Focus,
    options: &SketchOptions,
    seed: u64,
) -> Result<TableSketch> {
    let schema = source.schema();
    let all: Vec<usize> = (0..schema.fields().len()).collect();
    let part = match keys {
        [] if focus.groups.is_empty() => source.scan_part(&all)?,
        _ => None,
    };
    let (batches, rows, rows_read) = match part {
        Some(part) => (part.batches, part.table_rows, part.rows),
        None => {
            let rows = match keys.first() {
                Some((domain, member)) => domain.rows_per_bin[*member].iter().sum::<f64>() as usize,
                None => (source.scan(&[])?.map(|b| Ok(b?.num_rows()))).sum::<Result<_>>()?,
            };
            (source.scan(&all)?, rows, rows)
        }
    };

    let chances = Chances::new(source, keys, focus, rows_read, options.sample_rows)?;
    let scale = rows as f64 / rows_read.max(1) as f64;
    let stride = rows_read.div_ceil(options.sample_rows.max(1) * HISTOGRAM_ROWS_PER_SAMPLED);
    let mut rng = StdRng::seed_from_u64(seed);
    let mut draws = Systematic::new(&mut rng);
    let mut summarisers = vec![ColumnSummariser::default(); all.len()];
    let mut sample = SampleColumns::new(&schema, keys, options.sample_bytes);
    let mut weights = Vec::new();
    for batch in batches {
        let batch = batch?;
        let mut drawn = Vec::new();
        let column = |at| Arc::clone(batch.column(at));
        for (row, chance) in chances
            .of_rows(&column, batch.num_rows())?
            .into_iter()
            .enumerate()
        {
            if draws.takes(chance, &mut rng) && weights.len() < options.sample_rows {
                drawn.push(row as u32);
                weights.push((scale / chance) as f32);
            }
        }
        sample.push(&batch, &drawn.into())?;

        let strides = (0..batch.num_rows()).step_by(stride.max(1));
        let spread: Vec<usize> = strides
            .map(|start| start + rng.random_range(0..stride.max(1)))
            .filter(|&row| row < batch.num_rows())
            .collect();
        for (summariser, column) in summarisers.iter_mut().zip(batch.columns()) {
            summariser.push(column, &spread);
        }
    }
    let summaries = summarisers.into_iter().map(|s| s.finish(rows as f64));
    Ok(TableSketch {
        rows: rows as f64,
        sample: sample.finish(weights.len())?,
        weights,
        columns: summaries.collect::<Vec<ColumnSummary>>(),
        keys: Vec::new(),
    })
}

/// Takes one row from each stretch of rows whose chances add up to 1. Its place in the stretch
/// is drawn anew each time, so that periodic data cannot line up with the draws.
struct Systematic {
    /// The part of the current stretch that has gone by.
    passed: f64,
    /// Where in the stretch the row is taken.
    point: f64,
}

impl Systematic {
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
        self.point = match beyond {
            true => -1.0,
            false => self.passed + rng.random::<f64>() * (1.0 - self.passed),
        };
        taken || beyond
    }
}

/// The drawn rows, less the widest columns whenever they pass the cap on bytes.
struct SampleColumns {
    fields: Vec<Field>,
    parts: Vec<Vec<ArrayRef>>,
    bytes: Vec<usize>,
    keyed: Vec<usize>,
    cap: usize,
}

impl SampleColumns {
    fn new(schema: &Schema, keys: &[Key], cap: usize) -> Self {
        let fields = schema.fields().iter();
        let keyed = keys
            .iter()
            .flat_map(|(d, member)| &d.members[*member].columns);
        Self {
            fields: (fields.map(|f| Field::new(f.name(), f.data_type().clone(), true))).collect(),
            parts: vec![Vec::new(); schema.fields().len()],
            bytes: vec![0; schema.fields().len()],
            keyed: keyed.copied().collect(),
            cap,
        }
    }

    fn push(&mut self, batch: &RecordBatch, rows: &UInt32Array) -> Result<()> {
        for (at, column) in batch.columns().iter().enumerate() {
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
        let columns = self.fields.iter().zip(&self.parts).map(|(field, parts)| {
            let parts: Vec<&dyn Array> = parts.iter().map(Arc::as_ref).collect();
            Ok(match field.data_type() {
                DataType::Null => Arc::new(NullArray::new(rows)),
                other if parts.is_empty() => arrow::array::new_empty_array(other),
                _ => compact(concat(&parts)?)?,
            })
        });
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let schema = Arc::new(Schema::new(self.fields));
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

/// Stores a sample as an Arrow IPC stream.
pub(super) mod as_ipc {
    use arrow::array::RecordBatch;
    use arrow::ipc::reader::StreamReader;
    use arrow::ipc::writer::StreamWriter;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(batch: &RecordBatch, to: S) -> Result<S::Ok, S::Error> {
        let bytes = StreamWriter::try_new(Vec::new(), batch.schema_ref()).and_then(|mut writer| {
            writer.write(batch)?;
            writer.into_inner()
        });
        to.serialize_bytes(&bytes.map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<RecordBatch, D::Error> {
        let bytes = Vec::<u8>::deserialize(from)?;
        let mut reader = StreamReader::try_new(&bytes[..], None).map_err(de::Error::custom)?;
        let batch = reader
            .next()
            .ok_or(de::Error::custom("the sample is missing"))?;
        batch.map_err(de::Error::custom)
    }
}
