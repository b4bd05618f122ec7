use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::{NullEquality, Result};
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_expr::expressions::IsNotNullExpr;
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::{SpillMetrics, Time};
use futures::stream::{self, StreamExt, TryStreamExt};

use crate::batches::Batches;
use crate::disk::Disk;
use crate::memory::{Allowance, Size, compact};

/// Rows gathered for each file before a write. Smaller batches cost more to write and to join.
const WRITE_ROWS: usize = 4096;

/// The smallest worthwhile write to one file. It bounds how many files a given memory can buffer.
const MIN_WRITE_BYTES: usize = 16 << 10;

/// How many parts to split a hash table of `bytes` into, so that each fits in `room` bytes.
pub fn fan_out(bytes: usize, room: usize) -> usize {
    // The bounds are arbitrary: the size may be far too low, and large parts are split again.
    let most = (room / MIN_WRITE_BYTES).clamp(8, 256);
    bytes.div_ceil(room.max(1)).saturating_mul(2).clamp(8, most)
}

/// The rows of one input that share a hash bucket.
#[derive(Clone, Default)]
pub struct Part {
    files: Vec<Arc<dyn SpillFile>>,
    pub size: Size,
    /// Whether any row has a key that could match.
    pub has_keys: bool,
    /// Whether any row has a NULL key, which cannot match.
    pub has_null_keys: bool,
}

impl Part {
    pub fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.has_keys |= other.has_keys;
        self.has_null_keys |= other.has_null_keys;
        self.size.rows += other.size.rows;
        self.size.bytes += other.size.bytes;
        self.size.copied += other.size.copied;
    }
}

/// One input of a join, as it is written to disk and read back.
#[derive(Clone)]
pub struct Side {
    pub schema: SchemaRef,
    pub keys: Vec<PhysicalExprRef>,
    pub null_equality: NullEquality,
    /// Whether rows whose key is NULL are left out as they are read back.
    pub skips_null_keys: bool,
    pub disk: Arc<Disk>,
    pub metrics: SpillMetrics,
    pub time: Time,
}

impl Side {
    pub fn read(&self, part: &Part) -> Batches {
        let side = self.clone();
        let open = move |file| side.disk.read(file, &side.schema, &side.metrics);
        let files = stream::iter(part.files.clone());
        let batches = files.map(open).try_flatten();
        if !self.skips_null_keys {
            return batches.boxed();
        }
        let has_key = self
            .keys
            .iter()
            .map(|key| Arc::new(IsNotNullExpr::new(Arc::clone(key))) as _);
        let has_key = conjunction(has_key);
        batches
            .map(move |batch| batch_filter(&batch?, &has_key))
            .boxed()
    }

    /// Writes `input` to `fan_out` parts. Each `depth` hashes differently.
    pub async fn split(
        &self,
        mut input: Batches,
        fan_out: usize,
        depth: u64,
        allowance: &Allowance,
    ) -> Result<Vec<Part>> {
        let writer = self.disk.writer(&self.schema, &self.metrics)?;
        let mut parts = vec![Part::default(); fan_out];
        let mut files: Vec<_> = (0..fan_out).map(|_| None).collect();
        let mut write = |batches: &mut Vec<RecordBatch>| -> Result<()> {
            let _timer = self.time.timer();
            let routes = self.route(batches, &mut parts, depth)?;
            let sources: Vec<_> = batches.iter().collect();
            for ((rows, file), part) in routes.iter().zip(&mut files).zip(&mut parts) {
                for rows in rows.chunks(2 * WRITE_ROWS) {
                    let batch = compact(interleave_record_batch(&sources, rows)?)?;
                    let file = match file {
                        Some(file) => file,
                        None => file.insert(writer.create_in_progress_file("a hash join")?),
                    };
                    file.append_batch(&batch)?;
                    file.flush()?;
                    part.size = part.size.plus(&batch)?;
                }
            }
            batches.clear();
            Ok(())
        };

        let (mut pending, mut size) = (Vec::new(), Size::default());
        while let Some(batch) = input.try_next().await? {
            size = size.plus(&batch)?;
            pending.push(batch);
            if size.rows >= fan_out * WRITE_ROWS || !allowance.try_hold(size.bytes) {
                write(&mut pending)?;
                size = Size::default();
            }
        }
        write(&mut pending)?;
        allowance.keep(0);

        for (file, part) in files.into_iter().zip(&mut parts) {
            let file = file.map(|mut file| file.finish()).transpose()?;
            part.files.extend(file.flatten());
        }
        Ok(parts)
    }

    /// Assigns rows to parts. Returns, for each part, the batch index and row index of its rows.
    fn route(
        &self,
        batches: &[RecordBatch],
        parts: &mut [Part],
        depth: u64,
    ) -> Result<Vec<Vec<(usize, usize)>>> {
        let fan_out = parts.len();
        // Any seed that DataFusion's repartitioning and hash tables do not use.
        let hasher = QualityRandomState::with_seed(0x5717_u64 + depth);
        let mut routes = vec![Vec::new(); fan_out];
        for (index, batch) in batches.iter().enumerate() {
            let rows = batch.num_rows();
            let keys = self
                .keys
                .iter()
                .map(|k| k.evaluate(batch)?.into_array(rows));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let mut hashes = vec![0; rows];
            create_hashes(&keys, &hasher, &mut hashes)?;
            // Rows that match nothing may go anywhere, and must not pile up in one part.
            let unmatchable = match self.null_equality {
                NullEquality::NullEqualsNothing => keys.iter().fold(None, |nulls, key| {
                    NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
                }),
                NullEquality::NullEqualsNull => None,
            };
            for (row, hash) in hashes.into_iter().enumerate() {
                let is_null = unmatchable.as_ref().is_some_and(|n| n.is_null(row));
                let part = match is_null {
                    true => (index + row) % fan_out,
                    false => (((hash >> 32) * fan_out as u64) >> 32) as usize,
                };
                parts[part].has_keys |= !is_null;
                parts[part].has_null_keys |= is_null;
                routes[part].push((index, row));
            }
        }
        Ok(routes)
    }
}
