use std::sync::Arc;

use datafusion::common::{JoinSide, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::layout::{Layout, tracks_build_rows};
use super::merge::Merger;
use super::not_in;
use super::parts::PartJoiner;
use super::split::{Part, Side, fan_out};
use crate::batches::{Batches, replay};
use crate::dictionaries::encode;
use crate::disk::Disk;
use crate::memory::{Allowance, Budget};

/// What the partitions of a join share once one of them has spilled.
pub struct OnDisk {
    pub join: Arc<HashJoinExec>,
    pub layout: Arc<Layout>,
    pub disk: Arc<Disk>,
    pub budget: Arc<Budget>,
    pub metrics: ExecutionPlanMetricsSet,
    /// The spilled probe sides of the partitions that have finished, until the last one takes them.
    pub probes: Mutex<Vec<Vec<Part>>>,
}

impl OnDisk {
    /// Writes a build side that is expected to need `bytes` in memory.
    pub async fn write_build(
        &self,
        input: Batches,
        bytes: usize,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Vec<Part>> {
        let tables = self.join.left.output_partitioning().partition_count();
        let allowance = self.allowance(partition, tables, context);
        // Each partition of a broadcast join loads the parts for itself.
        let parts = fan_out(bytes, self.budget.share(self.partitions()));
        let side = self.side(JoinSide::Left, partition);
        let input = self.layout.build_rows(input);
        let parts = side.split(input, parts, 0, &allowance).await?;
        let rows = MetricBuilder::new(&self.metrics).counter("build_input_rows", partition);
        rows.add(parts.iter().map(|part| part.size.rows).sum());
        Ok(parts)
    }

    /// Joins one partition of the probe side with a build side that was written.
    pub async fn probe(
        &self,
        build: Vec<Part>,
        probe: Batches,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let join_type = self.join.join_type;
        // The hash join would not read the probe side, and reading it may fail or wait.
        if join_type.empty_map_produces_empty_result() && !build.iter().any(|p| p.has_keys) {
            return Ok(replay(Vec::new()));
        }
        let mut allowance = self.allowance(partition, self.partitions(), &context);
        let [mut left, mut right] =
            [JoinSide::Left, JoinSide::Right].map(|side| self.side(side, partition));
        let probe = self.layout.probe_rows(probe);
        let mut probe = right.split(probe, build.len(), 0, &allowance).await?;
        // Whether a build row is matched depends on every probe row, so one partition joins them
        // all. Moving rows between partitions is sound, because a broadcast join of these types
        // claims no partitioning.
        if self.join.mode == PartitionMode::CollectLeft && tracks_build_rows(join_type) {
            let Some(all) = self.gather(probe) else {
                return Ok(replay(Vec::new()));
            };
            (probe, allowance) = (all, self.allowance(partition, 1, &context));
        }
        if self.join.null_aware
            && !not_in::prepare(&self.join, [(&mut left, &build), (&mut right, &probe)])
        {
            return Ok(replay(Vec::new()));
        }
        let merger = self.layout.is_ordered.then(|| Merger {
            disk: Arc::clone(&self.disk),
            schema: self.layout.join.schema(),
            metrics: right.metrics.clone(),
            allowance: Arc::clone(&allowance),
            batch_size: context.session_config().batch_size(),
        });
        let joiner = Arc::new(PartJoiner {
            layout: Arc::clone(&self.layout),
            left,
            right,
            allowance,
            context,
        });
        let runs = joiner.join_all(build, probe, 0);
        let rows = match merger {
            Some(merger) => merger.merge(runs).await?,
            None => runs.try_flatten().boxed(),
        };
        Ok(self.output(rows, partition))
    }

    /// Gives joined rows the join's schema and limit.
    fn output(&self, rows: Batches, partition: usize) -> Batches {
        let schema = self.join.schema();
        let encoded = rows.map(move |batch| encode(&batch?, &schema).map(replay));
        let encoded = RecordBatchStreamAdapter::new(self.join.schema(), encoded.try_flatten());
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        LimitStream::new(Box::pin(encoded), 0, self.join.fetch(), baseline).boxed()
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

    fn partitions(&self) -> usize {
        self.join.right.output_partitioning().partition_count()
    }

    /// One of `shares` equal shares of the budget.
    fn allowance(&self, partition: usize, shares: usize, context: &TaskContext) -> Arc<Allowance> {
        let name = format!("SpillingJoin[{partition}]");
        let allowance = Allowance::new(name, context.memory_pool(), Arc::clone(&self.budget));
        Arc::new(allowance.capped_at(self.budget.share(shares)))
    }

    fn side(&self, side: JoinSide, partition: usize) -> Side {
        let join = &self.layout.join;
        let (left_keys, right_keys) = join.on.iter().cloned().unzip();
        let (input, keys) = match side {
            JoinSide::Left => (&join.left, left_keys),
            _ => (&join.right, right_keys),
        };
        Side {
            schema: input.schema(),
            keys,
            null_equality: join.null_equality,
            skips_null_keys: false,
            disk: Arc::clone(&self.disk),
            metrics: SpillMetrics::new(&self.metrics, partition),
            time: MetricBuilder::new(&self.metrics).elapsed_compute(partition),
        }
    }
}
