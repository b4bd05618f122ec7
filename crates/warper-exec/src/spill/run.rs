use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{FutureExt, TryFutureExt, join_all};
use futures::stream::{self, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::layout::Layout;
use super::need::{Collected, peak_bytes};
use super::on_disk::OnDisk;
use super::options::SpillOptions;
use super::prepaid::prepaid;
use super::split::Part;
use crate::batches::{Batches, Broadcast, replay};
use crate::disk::Disk;
use crate::feed::Feed;
use crate::memory::{Allowance, Budget};

/// A join that has spilled divides its memory by this. Small parts join as quickly as large ones,
/// and the operators above may need the memory because they cannot spill.
const DISK_SHARE: usize = 4;

/// Where a build side ended up.
#[derive(Clone)]
pub enum Built {
    /// The build side is in the in-memory join's feed. The context accounts for its memory.
    Memory(Arc<TaskContext>),
    Disk(Arc<OnDisk>, Vec<Part>),
}

/// What the partitions of one execution share.
pub struct Run {
    join: Arc<HashJoinExec>,
    options: SpillOptions,
    metrics: ExecutionPlanMetricsSet,
    budget: Arc<Budget>,
    /// `join` over the two feeds, with its dynamic filter and metrics.
    in_memory: HashJoinExec,
    left: Arc<Feed>,
    right: Arc<Feed>,
    layout: Arc<Layout>,
    /// Set when the first partition does not fit; to `None` if there is nowhere to spill.
    on_disk: OnceLock<Option<Arc<OnDisk>>>,
}

impl Run {
    pub fn new(
        join: Arc<HashJoinExec>,
        options: SpillOptions,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let (left, right) = (Feed::like(join.left.as_ref()), Feed::probe_of(&join)?);
        let feeds = vec![Arc::clone(&left) as _, Arc::clone(&right) as _];
        let partitions = join.right.output_partitioning().partition_count();
        Ok(Self {
            in_memory: join.builder().with_new_children(feeds)?.build()?,
            budget: Budget::new(options.budget, partitions),
            layout: Arc::new(Layout::new(&join, options.keep_order)?),
            on_disk: OnceLock::new(),
            join,
            options,
            metrics,
            left,
            right,
        })
    }

    /// Calls `execute` on both inputs at once, as the hash join does. An input stream that is
    /// dropped unread can then tell its other partitions not to wait for it.
    pub fn execute(
        self: &Arc<Self>,
        partition: usize,
        broadcast: &Broadcast<Built>,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let build = |partition| {
            let input = self.join.left.execute(partition, Arc::clone(&context));
            let (run, context) = (Arc::clone(self), Arc::clone(&context));
            async move { run.build(input?.fuse().boxed(), partition, context).await }
        };
        let built = if self.is_broadcast() {
            broadcast.get_or_start(|| build(0))
        } else {
            build(partition).boxed()
        };
        let withdraw = WithdrawOnDrop(Some((Arc::clone(self), partition, Arc::clone(&context))));
        let probe = self.join.right.execute(partition, Arc::clone(&context))?;
        let run = Arc::clone(self);
        let output = async move {
            match built.await? {
                Built::Memory(context) => {
                    withdraw.disarm();
                    run.right.put(partition, probe);
                    Ok(run.in_memory.execute(partition, context)?.boxed())
                }
                Built::Disk(on_disk, parts) => {
                    drop(withdraw);
                    on_disk.probe(parts, probe, partition, context).await
                }
            }
        };
        Ok(output.try_flatten_stream().boxed())
    }

    fn is_broadcast(&self) -> bool {
        self.join.mode == PartitionMode::CollectLeft
    }

    /// Reads the build side into memory, and moves it to disk as soon as it does not fit.
    async fn build(
        &self,
        mut input: Batches,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Built> {
        let name = format!("SpillingJoin[{partition}]");
        let allowance = Allowance::new(name, context.memory_pool(), Arc::clone(&self.budget));
        // The hash table counts against the budget from the start. Otherwise the partitions that
        // finish first would fill the budget with their tables, and hold it while the others spill.
        let index = Allowance::outside_pool(Arc::clone(&self.budget));
        let options = Arc::clone(context.session_config().options());
        let mut collected = Collected::new(&self.join, &options.execution);
        let refused = loop {
            let Some(batch) = input.try_next().await? else {
                let peak = collected.peak_bytes();
                index.keep(0);
                if !allowance.try_hold(peak) {
                    break peak;
                }
                let context = prepaid(Arc::new(allowance), &context);
                let input = replay(collected.batches);
                return self.keep_in_memory(input, partition, context).await;
            };
            if batch.num_rows() == 0 {
                continue;
            }
            collected.push(batch)?;
            if self.options.start_on_disk {
                break self.options.budget;
            }
            if !allowance.try_hold(collected.bytes()) {
                break collected.bytes();
            }
            if !index.try_hold(collected.index_bytes()) {
                break self.options.budget;
            }
        };
        drop((allowance, index));
        let input = replay(collected.batches).chain(input).boxed();
        let Some(on_disk) = self.on_disk(refused, &context) else {
            // DataFusion's join takes what the pool gives, and fails past that.
            return self.keep_in_memory(input, partition, context).await;
        };
        let tables = self.join.left.output_partitioning().partition_count();
        let expected = self.options.expected_bytes.unwrap_or(0) / tables;
        let bytes = expected.max(peak_bytes(collected.size));
        let parts = (on_disk.write_build(input, bytes, partition, &context)).await?;
        if self.is_broadcast() {
            self.leave_filter_open();
        }
        Ok(Built::Disk(on_disk, parts))
    }

    /// Moves the join to disk, after a partition's request for `refused` bytes was denied.
    fn on_disk(&self, refused: usize, context: &TaskContext) -> Option<Arc<OnDisk>> {
        let start = || {
            let disk = Disk::open(context)?;
            // The pool may have had less than the budget, and need not say how much.
            let available = refused.saturating_add(self.budget.held());
            (self.budget).set_limit(available.min(self.options.budget) / DISK_SHARE);
            Some(Arc::new(OnDisk {
                join: Arc::clone(&self.join),
                layout: Arc::clone(&self.layout),
                disk,
                budget: Arc::clone(&self.budget),
                metrics: self.metrics.clone(),
                probes: Mutex::default(),
            }))
        };
        self.on_disk.get_or_init(start).clone()
    }

    async fn keep_in_memory(
        &self,
        input: Batches,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Built> {
        self.left.put(partition, input);
        if self.is_broadcast() && !self.join.dynamic_expressions_produced().is_empty() {
            self.publish_filter(&context).await?;
        }
        Ok(Built::Memory(context))
    }

    /// Publishes the dynamic filter of a broadcast join. DataFusion holds every partition back
    /// until all have reported their shared hash table, so a partition that is never polled would
    /// hang the rest. This reports on behalf of all partitions.
    async fn publish_filter(&self, context: &Arc<TaskContext>) -> Result<()> {
        let partitions = self.join.right.output_partitioning().partition_count();
        let report = |partition| {
            // Feed an error, since an empty probe side would count as a finished partition.
            let stop = stream::iter([exec_err!("stopped before probing")]);
            self.right.put(partition, stop.boxed());
            let stream = self.in_memory.execute(partition, Arc::clone(context))?;
            Ok(stream.into_future())
        };
        // Errors are ignored here, since the real partitions will see any error of the build again.
        join_all((0..partitions).map(report).collect::<Result<Vec<_>>>()?).await;
        Ok(())
    }

    /// Tells a scan that waits for the dynamic filter that it will stay as it is.
    fn leave_filter_open(&self) {
        for filter in self.join.dynamic_expressions_produced() {
            if let Some(filter) = filter.downcast_ref::<DynamicFilterPhysicalExpr>() {
                filter.mark_complete();
            }
        }
    }
}

/// Withdraws a partition from the in-memory join.
///
/// Dropped before its build ends, DataFusion's stream tells the partitions that wait to publish
/// the dynamic filter not to wait for this one.
struct WithdrawOnDrop(Option<(Arc<Run>, usize, Arc<TaskContext>)>);

impl WithdrawOnDrop {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for WithdrawOnDrop {
    fn drop(&mut self) {
        if let Some((run, partition, context)) = self.0.take()
            && !run.is_broadcast()
        {
            drop(run.in_memory.execute(partition, context));
        }
    }
}
