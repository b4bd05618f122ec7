//! The spilling join takes no more memory than the hash join, and few file descriptors.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::spill_file::{SpillFile, TempFileFactory};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, collect};
use futures::StreamExt;

use super::{NAME, Row, column, input, join, spilling};
use crate::operators::spilled_bytes;

/// An app's own pool, which does not tell its limit. It notes the most that it held, and
/// counts only what the joins hold.
#[derive(Debug)]
struct OwnPool(GreedyMemoryPool, AtomicUsize);

impl OwnPool {
    fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self(GreedyMemoryPool::new(limit), 0.into()))
    }
}

impl fmt::Display for OwnPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for OwnPool {
    fn name(&self) -> &str {
        "own"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_join(reservation) {
            self.0.grow(reservation, bytes);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_join(reservation) {
            self.0.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if is_join(reservation) {
            self.0.try_grow(reservation, bytes)?;
        }
        self.1.fetch_max(self.reserved(), Relaxed);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }
}

fn is_join(reservation: &MemoryReservation) -> bool {
    reservation.consumer().name().contains("Join")
}

fn context(runtime: RuntimeEnvBuilder) -> Arc<TaskContext> {
    Arc::new(TaskContext::default().with_runtime(runtime.build_arc().unwrap()))
}

fn with_pool(pool: &Arc<OwnPool>) -> Arc<TaskContext> {
    context(RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(pool) as _))
}

/// A self-join of `rows` distinct keys, `step` apart.
fn self_join(rows: i32, step: i32, partitions: usize) -> HashJoinExec {
    let rows: Vec<Row> = (0..rows).map(|row| (Some(row * step), row)).collect();
    let side = || input(&rows, partitions, 4096);
    let join =
        join(side(), side(), JoinType::Inner).with_partition_mode(PartitionMode::Partitioned);
    join.build().unwrap()
}

async fn count_rows(plan: &Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> usize {
    let batches = collect(Arc::clone(plan), context).await.unwrap();
    batches.iter().map(RecordBatch::num_rows).sum()
}

#[tokio::test]
async fn it_stays_in_memory_wherever_the_hash_join_fits() {
    // Dense keys, sparse keys, and all keys in one of four partitions.
    for (step, partitions) in [(1, 1), (1, 2), (101, 2), (4, 4)] {
        let roomy = OwnPool::new(1 << 30);
        let plain = Arc::new(self_join(100_000, step, partitions)) as _;
        count_rows(&plain, with_pool(&roomy)).await;
        let needed = roomy.1.load(Relaxed);

        let plan = spilling(&self_join(100_000, step, partitions), needed, None);
        let tight = context(RuntimeEnvBuilder::new().with_memory_limit(needed, 1.0));
        assert_eq!(count_rows(&plan, tight).await, 100_000);
        assert_eq!(
            spilled_bytes(plan.as_ref(), NAME),
            0,
            "{step}, {partitions}"
        );
    }
}

#[tokio::test]
async fn on_disk_it_leaves_most_of_its_memory_to_the_operators_above() {
    const LIMIT: usize = 8 << 20;
    // The limit comes from the join's budget, or from a pool that does not state its limit. The
    // 130,000 rows fit the limit until their hash table is built.
    for (budget, pool, count) in [
        (LIMIT, usize::MAX, 400_000),
        (LIMIT, usize::MAX, 130_000),
        (usize::MAX, LIMIT, 400_000),
    ] {
        let plain = self_join(count, 1, 1);
        let spread = |side: &&Arc<dyn ExecutionPlan>| {
            let by_key = Partitioning::Hash(vec![column("key", 0)], 8);
            Arc::new(RepartitionExec::try_new(Arc::clone(side), by_key).unwrap()) as _
        };
        let plain = plain
            .builder()
            .with_new_children(plain.children().iter().map(spread).collect());
        let plan = spilling(&plain.unwrap().build().unwrap(), budget, None);
        let pool = OwnPool::new(pool);
        let context = with_pool(&pool);
        let mut partitions = Vec::new();
        for partition in 0..8 {
            partitions.push(plan.execute(partition, Arc::clone(&context)).unwrap());
        }
        // Start the output of every partition at once, as a parent that cannot spill does.
        let first = futures::future::join_all(partitions.iter_mut().map(StreamExt::next)).await;
        assert!(pool.1.load(Relaxed) <= LIMIT);
        let mut rows: usize = first
            .into_iter()
            .map(|b| b.unwrap().unwrap().num_rows())
            .sum();
        let in_memory = pool.reserved();
        for partition in partitions {
            rows += partition
                .map(|batch| batch.unwrap().num_rows())
                .collect::<Vec<_>>()
                .await
                .iter()
                .sum::<usize>();
        }
        assert_eq!(rows, count as usize);
        assert!(spilled_bytes(plan.as_ref(), NAME) > 0);
        assert!(in_memory <= LIMIT / 2, "{in_memory}");
    }
}

#[tokio::test]
async fn many_partitions_of_many_joins_hold_few_files() {
    let context = context(RuntimeEnvBuilder::new());
    let mut under_way = Vec::new();
    for _ in 0..3 {
        let plan = spilling(&self_join(20_000, 1, 96), 1 << 24, Some(8));
        for partition in 0..96 {
            let mut batches = plan.execute(partition, Arc::clone(&context)).unwrap();
            let first = batches.next().await.unwrap().unwrap().num_rows();
            under_way.push((first, batches));
        }
    }
    let disk = &context.runtime_env().disk_manager;
    let files = disk.spilling_progress().active_files_count;
    assert!((3..=35).contains(&files), "{files}");
    let mut rows = 0;
    for (first, batches) in under_way {
        rows += batches
            .fold(first, async |rows, batch| rows + batch.unwrap().num_rows())
            .await;
    }
    assert_eq!(rows, 60_000);
    assert_eq!(disk.spilling_progress().active_files_count, 0);
}

#[tokio::test]
async fn with_nowhere_to_spill_it_takes_what_the_pool_has() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    let disabled = DiskManager::builder().with_mode(DiskManagerMode::Disabled);
    let runtimes = [
        RuntimeEnvBuilder::new().with_temp_file_path(not_a_folder.path().join("spill")),
        RuntimeEnvBuilder::new().with_disk_manager_builder(disabled),
        RuntimeEnvBuilder::new().with_max_temp_directory_size(0),
    ];
    for runtime in runtimes {
        let context = context(runtime.with_memory_limit(1 << 26, 1.0));
        for parts in [None, Some(4)] {
            let plan = spilling(&self_join(20_000, 1, 2), 1000, parts);
            assert_eq!(count_rows(&plan, Arc::clone(&context)).await, 20_000);
        }
    }
}

/// An app's own place for spill files.
struct Elsewhere(Arc<DiskManager>);

impl TempFileFactory for Elsewhere {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        self.0.create_tmp_file(description)
    }
}

#[tokio::test]
async fn it_spills_to_an_apps_own_kind_of_file() {
    let factory = Elsewhere(Arc::new(DiskManager::builder().build().unwrap()));
    let disk = DiskManager::builder().with_mode(DiskManagerMode::Custom(Arc::new(factory)));
    let context = context(RuntimeEnvBuilder::new().with_disk_manager_builder(disk));
    let plan = spilling(&self_join(20_000, 1, 2), 1 << 20, Some(2));
    assert_eq!(count_rows(&plan, context).await, 20_000);
    assert!(spilled_bytes(plan.as_ref(), NAME) > 0);
}
