use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{StreamExt, TryStreamExt};

use super::layout::by_row_number;
use super::parts::Runs;
use crate::batches::{Batches, replay};
use crate::dictionaries::conform;
use crate::disk::Disk;
use crate::memory::{Allowance, Size, compact};

/// Runs that are merged at once. More would make their batches too small to read quickly.
const FAN_IN: usize = 32;

/// The fewest rows in a run's batch, however little memory there is. Arbitrary.
const MIN_BATCH_ROWS: usize = 16;

/// Puts the output of a join's parts back in the order of the probe side.
pub struct Merger {
    pub disk: Arc<Disk>,
    /// The schema of the joined rows, whose last column is the probe row's number.
    pub schema: SchemaRef,
    pub metrics: SpillMetrics,
    pub allowance: Arc<Allowance>,
    pub batch_size: usize,
}

impl Merger {
    /// Merges `runs` by row number. The merge is stable: the output rows of one probe row keep
    /// their order, within a run and across runs.
    pub async fn merge(self, mut runs: Runs) -> Result<Batches> {
        let mut files = Vec::new();
        let mut writer = self.disk.writer(&self.schema, &self.metrics)?;
        while let Some(run) = runs.try_next().await? {
            files.extend(self.write(run, &writer).await?);
        }
        drop(runs);
        let buffers = 2 * self.batch_bytes() * files.len().min(FAN_IN);
        self.allowance.try_hold(buffers);
        while files.len() > FAN_IN {
            writer = self.disk.writer(&self.schema, &self.metrics)?;
            for group in std::mem::take(&mut files).chunks(FAN_IN) {
                files.extend(self.write(self.merged(group)?, &writer).await?);
            }
        }
        self.merged(&files)
    }

    /// The size of a run's batches. A merge holds up to two batches of each run, and batches above
    /// a megabyte are read no faster.
    fn batch_bytes(&self) -> usize {
        (self.allowance.cap() / FAN_IN / 2).min(1 << 20)
    }

    async fn write(
        &self,
        mut run: Batches,
        writer: &SpillManager,
    ) -> Result<Option<Arc<dyn SpillFile>>> {
        let mut file = writer.create_in_progress_file("a hash join")?;
        while let Some(batch) = run.try_next().await? {
            let batch = compact(conform(batch.columns(), batch.num_rows(), &self.schema)?)?;
            let Size { rows, bytes, .. } = Size::default().plus(&batch)?;
            let step = (rows * self.batch_bytes() / bytes.max(1)).max(MIN_BATCH_ROWS);
            for start in (0..rows).step_by(step) {
                file.append_batch(&compact(batch.slice(start, step.min(rows - start)))?)?;
                file.flush()?;
            }
        }
        file.finish()
    }

    fn merged(&self, files: &[Arc<dyn SpillFile>]) -> Result<Batches> {
        if files.is_empty() {
            return Ok(replay(Vec::new()));
        }
        let read = |file: &Arc<dyn SpillFile>| {
            let run = (self.disk).read(Arc::clone(file), &self.schema, &self.metrics)?;
            Ok(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), run)) as _)
        };
        // The allowance already covers the buffers, and a refusal by the real pool would fail the
        // merge.
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merged = StreamingMergeBuilder::new()
            .with_streams(files.iter().map(read).collect::<Result<_>>()?)
            .with_schema(Arc::clone(&self.schema))
            .with_expressions(&by_row_number(&self.schema))
            .with_round_robin_tie_breaker(false)
            .with_batch_size(self.batch_size)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_reservation(MemoryConsumer::new("merge").register(&pool))
            .build()?;
        let allowance = Arc::clone(&self.allowance);
        let holding = merged.inspect(move |_| {
            let _until_dropped = &allowance;
        });
        Ok(holding.boxed())
    }
}
