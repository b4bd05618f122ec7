use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::{JoinSide, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, SpillManager};
use futures::future::{FutureExt, TryFutureExt};
use futures::stream::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::SpillOptions;
use super::feed::Feed;
use super::parts::{PartJoiner, tracks_build_rows};
use super::split::{Part, Side};
use super::table::{Table, peak_bytes};
use crate::batches::{Batches, Broadcast, replay};
use crate::memory::{Allowance, Size, compact};

/// Files that one input is split into at once, over all partitions. A join then stays well under
/// the usual limit of 1,024 open files.
const MAX_FILES: usize = 128;

/// The parts of a build side that was expected to fit. Arbitrary: large ones are split again.
const DEFAULT_FAN_OUT: usize = 16;

/// Where a build side ended up.
#[derive(Clone)]
pub enum Built {
    /// In the hash join's feed.
    Memory(Arc<Table>),
    Disk(Vec<Part>),
}

/// What the partitions of one execution share.
pub struct Run {
    join: Arc<HashJoinExec>,
    options: SpillOptions,
    metrics: ExecutionPlanMetricsSet,
    /// `join` over the two feeds, with its dynamic filter and metrics.
    in_memory: HashJoinExec,
    left: Arc<Feed>,
    right: Arc<Feed>,
    /// The spilled probe sides that wait for the last of their fellows.
    probes: Mutex<Vec<Vec<Part>>>,
}

impl Run {
    pub fn new(
        join: Arc<HashJoinExec>,
        options: SpillOptions,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let (left, right) = (
            Feed::like(join.left.as_ref()),
            Feed::like(join.right.as_ref()),
        );
        let feeds = vec![Arc::clone(&left) as _, Arc::clone(&right) as _];
        Ok(Self {
            in_memory: join.builder().with_new_children(feeds)?.build()?,
            join,
            options,
            metrics,
            left,
            right,
            probes: Mutex::default(),
        })
    }

    pub fn execute(
        self: &Arc<Self>,
        partition: usize,
        broadcast: &Broadcast<Built>,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let build = |partition| Arc::clone(self).build(partition, Arc::clone(&context));
        let built = if self.is_broadcast() {
            broadcast.get_or_start(|| build(0))
        } else {
            build(partition).boxed()
        };
        let probe = self
            .join
            .right
            .execute(partition, Arc::clone(&context))?
            .boxed();
        // Dropped before its build ends, DataFusion's stream tells the partitions that wait to
        // publish the dynamic filter not to wait for this one.
        let absent = Absent(Some((Arc::clone(self), partition, Arc::clone(&context))));
        let run = Arc::clone(self);
        let output = async move {
            match built.await? {
                Built::Memory(table) => {
                    absent.disarm();
                    run.right.put(partition, table.probe(probe));
                    table.execute(&run.in_memory, partition)
                }
                Built::Disk(parts) => {
                    drop(absent);
                    run.join_on_disk(parts, probe, partition, context).await
                }
            }
        };
        Ok(output.try_flatten_stream().boxed())
    }

    fn is_broadcast(&self) -> bool {
        self.join.mode == PartitionMode::CollectLeft
    }

    fn partitions(&self) -> usize {
        self.join.right.output_partitioning().partition_count()
    }

    fn max_fan_out(&self) -> usize {
        (MAX_FILES / self.partitions()).max(4)
    }

    /// One of `shares` equal shares of the budget.
    fn allowance(&self, partition: usize, shares: usize, context: &TaskContext) -> Arc<Allowance> {
        let name = format!("SpillingJoin[{partition}]");
        let budget = self.options.budget / shares;
        Arc::new(Allowance::new(name, context.memory_pool(), budget))
    }

    fn side(&self, side: JoinSide, partition: usize, context: &TaskContext) -> Side {
        let (left_keys, right_keys) = self.join.on.iter().cloned().unzip();
        let (input, keys) = match side {
            JoinSide::Left => (&self.join.left, left_keys),
            _ => (&self.join.right, right_keys),
        };
        let metrics = SpillMetrics::new(&self.metrics, partition);
        let files = SpillManager::new(context.runtime_env(), metrics, input.schema());
        Side {
            keys,
            null_equality: self.join.null_equality,
            files: files.with_compression_type(context.session_config().spill_compression()),
            time: MetricBuilder::new(&self.metrics).elapsed_compute(partition),
        }
    }

    /// Reads the build side into memory, and moves it to disk as soon as it does not fit.
    async fn build(self: Arc<Self>, partition: usize, context: Arc<TaskContext>) -> Result<Built> {
        let tables = self.join.left.output_partitioning().partition_count();
        let allowance = self.allowance(partition, tables, &context);
        let mut input = self.join.left.execute(partition, Arc::clone(&context))?;
        let planned = self.options.start_on_disk.then(|| {
            let expected = self.options.expected_bytes.unwrap_or(0);
            2 * expected.div_ceil(self.options.budget.max(1))
        });
        let (mut held, mut size) = (Vec::new(), Size::default());
        while let Some(batch) = input.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let batch = compact(batch)?;
            size = size.plus(&batch)?;
            held.push(batch);
            if planned.is_none() && allowance.try_hold(peak_bytes(size)) {
                continue;
            }
            // Each partition of a broadcast join loads the parts for itself.
            let copies = self.partitions() / tables;
            let fan_out = planned.map_or(DEFAULT_FAN_OUT, |n| n.saturating_mul(copies));
            let fan_out = fan_out.clamp(2, self.max_fan_out());
            let side = self.side(JoinSide::Left, partition, &context);
            let input = replay(held).chain(input).boxed();
            let parts = side.split(input, fan_out, 0, &allowance).await?;
            let rows = MetricBuilder::new(&self.metrics).counter("build_input_rows", partition);
            rows.add(parts.iter().map(|part| part.size.rows).sum());
            return Ok(Built::Disk(parts));
        }
        self.left.put(partition, replay(held));
        Ok(Built::Memory(Table::new(allowance, &context)))
    }

    async fn join_on_disk(
        &self,
        build: Vec<Part>,
        probe: Batches,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let mut allowance = self.allowance(partition, self.partitions(), &context);
        let right = self.side(JoinSide::Right, partition, &context);
        let mut probe = right.split(probe, build.len(), 0, &allowance).await?;
        if self.is_broadcast() && tracks_build_rows(self.join.join_type) {
            // Whether a build row is matched depends on every probe row.
            let Some(all) = self.gather(probe) else {
                return Ok(replay(Vec::new()));
            };
            (probe, allowance) = (all, self.allowance(partition, 1, &context));
        }
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let joiner = Arc::new(PartJoiner {
            join: Arc::clone(&self.join),
            left: self.side(JoinSide::Left, partition, &context),
            right,
            max_fan_out: self.max_fan_out(),
            allowance,
            context,
            time: baseline.elapsed_compute().clone(),
        });
        let schema = self.join.schema();
        let finish = move |batch: Result<RecordBatch>| {
            // A swapped or partial join may differ in nullability and metadata.
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
            Ok(batch.record_output(&baseline))
        };
        Ok(joiner.join_all(build, probe, 0).map(finish).boxed())
    }

    /// Hands in one partition's probe side. The last partition to do so gets them all.
    fn gather(&self, probe: Vec<Part>) -> Option<Vec<Part>> {
        let mut probes = self.probes.lock();
        probes.push(probe);
        if probes.len() < self.partitions() {
            return None;
        }
        probes.drain(..).reduce(|mut all, more| {
            all.iter_mut().zip(more).for_each(|(a, b)| a.extend(b));
            all
        })
    }
}

/// Withdraws a partition from the in-memory join when dropped.
struct Absent(Option<(Arc<Run>, usize, Arc<TaskContext>)>);

impl Absent {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for Absent {
    fn drop(&mut self) {
        if let Some((run, partition, context)) = self.0.take()
            && !run.is_broadcast()
        {
            drop(run.in_memory.execute(partition, context));
        }
    }
}
