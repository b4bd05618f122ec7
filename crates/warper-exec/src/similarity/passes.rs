use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{JoinSide, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use futures::stream::{self, StreamExt, TryStreamExt};
use warper_vector::{Decoded, Index};

use super::failed;
use super::matcher::{Condition, Indexed, Matcher};
use super::options::SimilarityOptions;
use crate::batches::{Batches, replay};
use crate::dictionaries::has_narrow;
use crate::disk::Disk;
use crate::feed::Feed;
use crate::memory::{Allowance, Budget, Size, compact};

/// A chunk grows by at most this many rows at a time, so that it overshoots its memory by little.
const STEP_ROWS: usize = 512;

/// Where the left input ended up.
#[derive(Clone)]
pub enum Built {
    Empty,
    Memory(Arc<Indexed>),
    /// Reads it from its start.
    Disk(Arc<dyn Fn() -> Result<Batches> + Send + Sync>),
    /// In a nested loop, whose right input is the feed.
    NestedLoop(Arc<dyn ExecutionPlan>, Arc<Feed>),
}

/// Rows that are waiting to be indexed.
struct Chunk {
    batches: Vec<RecordBatch>,
    size: Size,
    decoded: Decoded,
    allowance: Allowance,
    /// Whether it stopped for memory, and not at the end of its input.
    full: bool,
}

/// One partition's share of a similarity join.
#[derive(Clone)]
pub struct Passes {
    pub condition: Arc<Condition>,
    pub options: SimilarityOptions,
    pub metrics: ExecutionPlanMetricsSet,
    pub baseline: BaselineMetrics,
    pub partition: usize,
    pub context: Arc<TaskContext>,
}

impl Passes {
    /// Indexes the left input, or writes it to disk if that does not fit.
    pub async fn build(self, join: Arc<NestedLoopJoinExec>) -> Result<Built> {
        let left = Arc::clone(join.left());
        let rows = MetricBuilder::new(&self.metrics).counter("build_input_rows", self.partition);
        let input = left.execute(0, Arc::clone(&self.context))?;
        let mut input = in_steps(
            input
                .inspect_ok(move |batch| rows.add(batch.num_rows()))
                .boxed(),
        );
        let Some(chunk) = self
            .read_chunk(&mut input, JoinSide::Left, self.options.budget)
            .await?
        else {
            return Ok(Built::Empty);
        };
        if !chunk.full {
            return Ok(Built::Memory(self.index(chunk, JoinSide::Left)?));
        }
        let mut input = replay(chunk.batches).chain(input).boxed();
        drop((chunk.decoded, chunk.allowance));
        // On disk the right side's batches are concatenated, which narrow dictionaries may not bear.
        let disk = Disk::open(&self.context).filter(|_| !has_narrow(&join.right().schema()));
        let Some(disk) = disk else {
            // The nested loop needs less memory than an index does.
            let right = Feed::like(join.right().as_ref());
            let feeds = vec![Feed::of(left.as_ref(), input) as _, Arc::clone(&right) as _];
            let join = replace_children_if_necessary(join, feeds)?;
            return Ok(Built::NestedLoop(join, right));
        };
        let metrics = SpillMetrics::new(&self.metrics, self.partition);
        let schema = left.schema();
        let mut file = (disk.writer(&schema, &metrics)?).create_in_progress_file("a join")?;
        while let Some(batch) = input.try_next().await? {
            file.append_batch(&batch)?;
            file.flush()?;
        }
        Ok(file.finish()?.map_or(Built::Empty, |file| {
            Built::Disk(Arc::new(move || {
                disk.read(Arc::clone(&file), &schema, &metrics)
            }))
        }))
    }

    /// Joins one of the right input's `partitions`.
    ///
    /// A distance is the same both ways. So if the left input is on disk, each partition indexes
    /// a chunk of its own rows at a time and reads the left past it, with no need for the others.
    pub fn probe(self, built: Built, right: Batches, partitions: usize) -> Result<Batches> {
        let read_left = match built {
            Built::Empty => return Ok(replay(Vec::new())),
            Built::Memory(indexed) => return Ok(self.matches(indexed, right)),
            Built::NestedLoop(join, feed) => {
                feed.put(self.partition, right);
                let batches = join.execute(self.partition, self.context)?;
                return Ok(batches
                    .map_ok(move |batch| batch.record_output(&self.baseline))
                    .boxed());
            }
            Built::Disk(read) => read,
        };
        let pass = move |mut right: Batches| {
            let (passes, read_left) = (self.clone(), Arc::clone(&read_left));
            async move {
                let budget = passes.options.budget / partitions;
                let Some(chunk) = passes
                    .read_chunk(&mut right, JoinSide::Right, budget)
                    .await?
                else {
                    return Result::<_>::Ok(None);
                };
                let left = read_left()?;
                Ok(Some((
                    passes.matches(passes.index(chunk, JoinSide::Right)?, left),
                    right,
                )))
            }
        };
        Ok(stream::try_unfold(in_steps(right), pass)
            .try_flatten()
            .boxed())
    }

    fn matches(&self, indexed: Arc<Indexed>, input: Batches) -> Batches {
        let (baseline, batch_size) = (
            self.baseline.clone(),
            self.context.session_config().batch_size(),
        );
        let time = baseline.elapsed_compute().clone();
        let matcher = Matcher::new(Arc::clone(&self.condition), indexed, batch_size, time);
        matcher
            .join(input)
            .map_ok(move |batch| batch.record_output(&baseline))
            .boxed()
    }

    /// Reads at least one step, and on until indexing the rows would not fit `budget`.
    async fn read_chunk(
        &self,
        input: &mut Batches,
        side: JoinSide,
        budget: usize,
    ) -> Result<Option<Chunk>> {
        let name = format!("SimilarityJoin[{}]", self.partition);
        let mut chunk = Chunk {
            batches: Vec::new(),
            size: Size::default(),
            decoded: Decoded::empty(self.condition.predicate.metric),
            allowance: Allowance::new(name, self.context.memory_pool(), Budget::new(budget, 1)),
            full: false,
        };
        while !chunk.full
            && let Some(batch) = input.try_next().await?
        {
            let _timer = self.baseline.elapsed_compute().timer();
            let column = batch.column(self.condition.column(side));
            chunk
                .decoded
                .append(column, chunk.size.rows)
                .map_err(failed)?;
            chunk.size = chunk.size.plus(&batch)?;
            chunk.batches.push(batch);
            // The batches and their concatenation, and the points before and after their layout.
            let peak = chunk.size.bytes + chunk.size.copied + 2 * chunk.decoded.points.bytes();
            let fits_an_index = chunk.size.rows + STEP_ROWS <= u32::MAX as usize;
            chunk.full = !(fits_an_index && chunk.allowance.try_hold(peak));
        }
        Ok((!chunk.batches.is_empty()).then_some(chunk))
    }

    fn index(&self, chunk: Chunk, side: JoinSide) -> Result<Arc<Indexed>> {
        let _timer = self.baseline.elapsed_compute().timer();
        let Chunk {
            batches,
            size,
            decoded,
            allowance,
            ..
        } = chunk;
        let batch = concat_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        let index = Index::new(decoded, self.options.strategy);
        allowance.keep(size.bytes + index.bytes());
        Ok(Arc::new(Indexed {
            side,
            batch,
            index,
            _allowance: allowance,
        }))
    }
}

fn in_steps(input: Batches) -> Batches {
    let steps = input.map_ok(|batch| {
        let rows = batch.num_rows();
        let step = move |start: usize| compact(batch.slice(start, STEP_ROWS.min(rows - start)));
        stream::iter((0..rows).step_by(STEP_ROWS).map(step))
    });
    steps.try_flatten().fuse().boxed()
}
