use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::{NullEquality, Result};
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, StreamExt, TryStreamExt};

use crate::batches::Batches;
use crate::memory::{Allowance, Size, compact};

/// Rows gathered for each file before a write. Smaller batches cost more to write and to join.
const WRITE_ROWS: usize = 4096;

/// The rows of one input that share a hash bucket.
#[derive(Clone, Default)]
pub struct Part {
    files: Vec<Arc<dyn SpillFile>>,
    pub size: Size,
}

impl Part {
    pub fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.size.rows += other.size.rows;
        self.size.bytes += other.size.bytes;
        self.size.copied += other.size.copied;
    }
}

/// One input of a join, as it is written to disk and read back.
#[derive(Clone)]
pub struct Side {
    pub keys: Vec<PhysicalExprRef>,
    pub null_equality: NullEquality,
    pub files: SpillManager,
    pub time: Time,
}

impl Side {
    pub fn read(&self, part: &Part) -> Batches {
        let manager = self.files.clone();
        let open = move |file| manager.read_spill_as_stream_unbuffered(file, None);
        let files = stream::iter(part.files.clone());
        files.map(open).try_flatten().boxed()
    }

    /// Writes `input` to `fan_out` parts. Each `depth` hashes differently.
    pub async fn split(
        &self,
        mut input: Batches,
        fan_out: usize,
        depth: u64,
        allowance: &Allowance,
    ) -> Result<Vec<Part>> {
        let mut outputs: Vec<_> = (0..fan_out).map(|_| (None, Size::default())).collect();
        let mut write = |batches: &mut Vec<RecordBatch>| -> Result<()> {
            let _timer = self.time.timer();
            let routes = self.route(batches, fan_out, depth)?;
            let sources: Vec<_> = batches.iter().collect();
            for (rows, (file, size)) in routes.iter().zip(&mut outputs) {
                for rows in rows.chunks(2 * WRITE_ROWS) {
                    let batch = compact(interleave_record_batch(&sources, rows)?)?;
                    let file = match file {
                        Some(file) => file,
                        None => file.insert(self.files.create_in_progress_file("a hash join")?),
                    };
                    file.append_batch(&batch)?;
                    *size = size.plus(&batch)?;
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

        let mut parts = Vec::new();
        for (file, size) in outputs {
            let file = file.map(|mut file| file.finish()).transpose()?.flatten();
            let files = Vec::from_iter(file);
            parts.push(Part { files, size });
        }
        Ok(parts)
    }

    /// For each part, the batch and row of each of its rows.
    fn route(
        &self,
        batches: &[RecordBatch],
        fan_out: usize,
        depth: u64,
    ) -> Result<Vec<Vec<(usize, usize)>>> {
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
                let part = match unmatchable.as_ref().is_some_and(|n| n.is_null(row)) {
                    true => (index + row) % fan_out,
                    false => (((hash >> 32) * fan_out as u64) >> 32) as usize,
                };
                routes[part].push((index, row));
            }
        }
        Ok(routes)
    }
}
