use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, JoinSide, JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use futures::stream::{self, StreamExt, TryStreamExt};
use warper_vector::{Decoded, Index, Strategy};

use super::condition::Condition;
use super::failed;
use super::matcher::{Indexed, Matcher, Setting};
use super::options::SimilarityOptions;
use crate::batches::{Batches, replay};
use crate::dictionaries::has_narrow;
use crate::disk::Disk;
use crate::feed::Feed;
use crate::join::Marks;
use crate::memory::{Allowance, Budget, Size, compact};

/// A chunk grows by at most this many rows at a time, so that it overshoots its memory by little.
const STEP_ROWS: usize = 512;

/// The most bytes of streamed rows that a partition holds while they may be among the nearest. With
/// less memory, the join outputs more pairs that turn out not to be. Arbitrary.
const MAX_HELD_BYTES: usize = 32 << 20;

/// Where the left input ended up.
#[derive(Clone)]
pub enum Built {
    /// The left input is empty, and so is the join's output.
    Empty,
    Stored(Arc<Left>),
    /// The left input did not fit and could not spill. DataFusion's nested loop join runs instead,
    /// and reads its right input from this feed.
    NestedLoop(Arc<dyn ExecutionPlan>, Arc<Feed>),
}

/// The left input, which all partitions share.
pub struct Left {
    /// Reads the left input from its start.
    read: Box<dyn Fn() -> Result<Batches> + Send + Sync>,
    /// `None` if the left input is on disk.
    indexed: Option<Arc<Indexed>>,
    marks: Option<Arc<Marks>>,
    ended_partitions: AtomicUsize,
}

/// Rows that are waiting to be indexed.
struct Chunk {
    batches: Vec<RecordBatch>,
    size: Size,
    decoded: Decoded,
    allowance: Allowance,
    /// Whether reading stopped because memory ran out, and not at the end of the input.
    full: bool,
}

/// Runs one partition of a similarity join, in one or more passes over the left input.
#[derive(Clone)]
pub struct Passes {
    pub condition: Arc<Condition>,
    pub options: SimilarityOptions,
    pub metrics: ExecutionPlanMetricsSet,
    pub baseline: BaselineMetrics,
    pub partition: usize,
    pub partitions: usize,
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
        let chunk = (self.read_chunk(&mut input, JoinSide::Left, self.options.budget)).await?;
        let gives_lone_right_rows = self.condition.output.marks(JoinSide::Right)
            && self.condition.output.join_type != JoinType::RightSemi;
        if chunk.batches.is_empty() && !gives_lone_right_rows {
            return Ok(Built::Empty);
        }
        if !chunk.full {
            let indexed = self.index(chunk, JoinSide::Left, &left.schema()).await?;
            let batch = indexed.batch.clone();
            let rows = batch.num_rows();
            let read = move || Ok(in_steps(replay(vec![batch.clone()])));
            return Ok(self.stored(rows, Some(indexed), read));
        }
        let mut input = replay(chunk.batches).chain(input).boxed();
        drop((chunk.decoded, chunk.allowance));
        // With the left input on disk, the right input's batches are concatenated, which could
        // overflow narrow dictionaries.
        let disk = if has_narrow(&join.right().schema()) {
            None
        } else {
            Disk::open(&self.context)
        };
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
        let mut rows = 0;
        while let Some(batch) = input.try_next().await? {
            rows += batch.num_rows();
            file.append_batch(&batch)?;
            file.flush()?;
        }
        Ok(file.finish()?.map_or(Built::Empty, |file| {
            self.stored(rows, None, move || {
                disk.read(Arc::clone(&file), &schema, &metrics)
            })
        }))
    }

    fn stored(
        &self,
        rows: usize,
        indexed: Option<Arc<Indexed>>,
        read: impl Fn() -> Result<Batches> + Send + Sync + 'static,
    ) -> Built {
        let needs_marks = self.condition.output.marks(JoinSide::Left);
        Built::Stored(Arc::new(Left {
            read: Box::new(read),
            indexed,
            marks: needs_marks.then(|| Arc::new(Marks::new(rows))),
            ended_partitions: 0.into(),
        }))
    }

    /// Joins one partition of the right input.
    pub fn probe(self, built: Built, right: Batches) -> Result<Batches> {
        let baseline = self.baseline.clone();
        let batches = match built {
            Built::Empty => replay(Vec::new()),
            Built::NestedLoop(join, feed) => {
                feed.put(self.partition, right);
                join.execute(self.partition, self.context)?.boxed()
            }
            Built::Stored(left) => {
                let pairs = match &left.indexed {
                    Some(indexed) => self.matches(&left, Arc::clone(indexed), right),
                    None => self.clone().in_chunks(Arc::clone(&left), right),
                };
                let marked = stream::once(async move { self.marked_left_rows(&left) });
                pairs.chain(marked.try_flatten()).boxed()
            }
        };
        Ok(batches
            .map_ok(move |batch| batch.record_output(&baseline))
            .boxed())
    }

    /// Joins one partition when the left input is on disk. Distances are symmetric, so the
    /// partition indexes a chunk of its own right rows at a time and streams the left input past
    /// it. It never waits for other partitions.
    fn in_chunks(self, left: Arc<Left>, right: Batches) -> Batches {
        let pass = move |mut right: Batches| {
            let (passes, left) = (self.clone(), Arc::clone(&left));
            async move {
                let budget = passes.options.budget / passes.partitions;
                let chunk = passes
                    .read_chunk(&mut right, JoinSide::Right, budget)
                    .await?;
                let Some(schema) = chunk.batches.first().map(RecordBatch::schema) else {
                    return Result::<_>::Ok(None);
                };
                let indexed = passes.index(chunk, JoinSide::Right, &schema).await?;
                Ok(Some((
                    passes.matches(&left, indexed, (left.read)()?),
                    right,
                )))
            }
        };
        stream::try_unfold(in_steps(right), pass)
            .try_flatten()
            .boxed()
    }

    fn matches(&self, left: &Left, indexed: Arc<Indexed>, input: Batches) -> Batches {
        // An index takes twice its size while it is built, so the spare half can hold rows here.
        let held = (self.options.budget / self.partitions / 4).min(MAX_HELD_BYTES);
        let setting = Setting {
            condition: Arc::clone(&self.condition),
            indexed,
            left_marks: left.marks.clone(),
            batch_size: self.context.session_config().batch_size(),
            allowance: self.allowance(held),
            time: self.baseline.elapsed_compute().clone(),
        };
        Matcher::join(setting, input)
    }

    /// Outputs the left rows of an outer, semi, anti or mark join, if this partition finishes last.
    fn marked_left_rows(self, left: &Left) -> Result<Batches> {
        let ended = left.ended_partitions.fetch_add(1, Ordering::AcqRel) + 1;
        if !ended.is_multiple_of(self.partitions) {
            return Ok(replay(Vec::new()));
        }
        let Some(marks) = left.marks.clone() else {
            return Ok(replay(Vec::new()));
        };
        let mut read = 0;
        let rows = (left.read)()?.map(move |batch| {
            let (batch, first) = (batch?, read);
            read += batch.num_rows();
            (self.condition.output).of_marked(JoinSide::Left, &batch, marks.of(first..read))
        });
        Ok(rows
            .try_filter(|rows| std::future::ready(rows.num_rows() > 0))
            .boxed())
    }

    fn allowance(&self, budget: usize) -> Allowance {
        let name = format!("SimilarityJoin[{}]", self.partition);
        Allowance::new(name, self.context.memory_pool(), Budget::new(budget, 1))
    }

    /// The memory for the search state of `rows` indexed rows. If the left input is indexed, every
    /// partition has its own state for those rows.
    fn search_bytes(&self, side: JoinSide, rows: usize) -> usize {
        let nearest = self
            .condition
            .nearest
            .filter(|nearest| nearest.side == side);
        let searches = if side == JoinSide::Left {
            self.partitions
        } else {
            1
        };
        rows * searches * nearest.map_or(size_of::<f32>(), |nearest| nearest.bytes_per_row())
    }

    /// Reads at least one batch, and continues until indexing the rows would exceed `budget`.
    async fn read_chunk(
        &self,
        input: &mut Batches,
        side: JoinSide,
        budget: usize,
    ) -> Result<Chunk> {
        let mut chunk = Chunk {
            batches: Vec::new(),
            size: Size::default(),
            decoded: Decoded::empty(self.condition.metric),
            allowance: self.allowance(budget),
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
            let peak = peak + self.search_bytes(side, chunk.size.rows);
            let fits_an_index = chunk.size.rows + STEP_ROWS <= u32::MAX as usize;
            chunk.full = !(fits_an_index && chunk.allowance.try_hold(peak));
        }
        Ok(chunk)
    }

    async fn index(
        &self,
        chunk: Chunk,
        side: JoinSide,
        schema: &SchemaRef,
    ) -> Result<Arc<Indexed>> {
        let _timer = self.baseline.elapsed_compute().timer();
        let Chunk {
            batches,
            size,
            decoded,
            allowance,
            ..
        } = chunk;
        let batch = concat_batches(schema, &batches)?;
        drop(batches);
        // If the indexed rows look for their neighbours and there is no threshold, no segment of
        // the index could be pruned, so clustering would be wasted.
        let seeks = (self.condition.nearest).map(|nearest| nearest.side == side);
        let is_blocked = self.options.strategy == Strategy::Blocked
            || seeks == Some(true) && self.condition.threshold == f64::INFINITY;
        let index = if is_blocked {
            let keys = self.condition.hash_keys(side, &batch)?;
            Index::blocked(decoded, keys.as_deref(), seeks == Some(false))
        } else {
            // Clustering can take seconds, and a cancelled query must not wait for that.
            let strategy = self.options.strategy;
            let awaited = Arc::new(());
            let waiter = Arc::downgrade(&awaited);
            let clustering = SpawnedTask::spawn_blocking(move || {
                Index::new_while(decoded, strategy, &|| waiter.strong_count() > 0)
            });
            let index = clustering.join_unwind().await;
            index.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
        };
        allowance.keep(size.bytes + index.bytes() + self.search_bytes(side, size.rows));
        Ok(Arc::new(Indexed {
            side,
            batch,
            index,
            is_keyed: is_blocked,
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
