use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, StreamExt};

use crate::batches::Batches;
use crate::memory::{Allowance, Size};

/// The most memory that a hash join takes to build on `rows` rows of `row_width` bytes.
pub fn build_bytes(rows: f64, row_width: f64) -> f64 {
    // The batches, and their concatenation.
    2.0 * rows * row_width + index_bytes(rows)
}

/// The same for batches that were measured.
pub fn peak_bytes(size: Size) -> usize {
    size.bytes + size.copied + index_bytes(size.rows as f64) as usize
}

/// The larger of the two indexes that DataFusion may choose, with its chain of 4 bytes a row.
fn index_bytes(rows: f64) -> f64 {
    // Buckets of 17 bytes, a power of two of them, at most 7/8 full.
    let hash_map = 17.0 * (rows * 8.0 / 7.0).log2().ceil().exp2();
    // 4 bytes for each key in a range that is at least 15% full.
    let array = 4.0 * rows / 0.15;
    hash_map.max(array) + 4.0 * rows
}

/// The memory of one hash table.
///
/// A refusal by the pool would fail DataFusion's join. So the peak is reserved beforehand, and
/// the join runs on a pool of its own, which only counts.
pub struct Table {
    allowance: Arc<Allowance>,
    context: Arc<TaskContext>,
}

impl Table {
    pub fn new(allowance: Arc<Allowance>, context: &TaskContext) -> Arc<Self> {
        let runtime = RuntimeEnv {
            memory_pool: Arc::new(UnboundedMemoryPool::default()),
            ..RuntimeEnv::clone(&context.runtime_env())
        };
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone(),
            // A physical plan holds the functions that it calls.
            Default::default(),
            Default::default(),
            Default::default(),
            Default::default(),
            Arc::new(runtime),
        );
        let context = Arc::new(context);
        Arc::new(Self { allowance, context })
    }

    /// Wraps the probe side. Its first poll means that the table is built, and the peak is over.
    pub fn probe(self: &Arc<Self>, batches: Batches) -> Batches {
        let table = Arc::clone(self);
        let settle = async move {
            let used = table.context.memory_pool().reserved();
            table.allowance.keep(used);
            batches
        };
        stream::once(settle).flatten().boxed()
    }

    /// Executes `join`, and holds the memory until its stream ends.
    pub fn execute(self: Arc<Self>, join: &dyn ExecutionPlan, partition: usize) -> Result<Batches> {
        let batches = join.execute(partition, Arc::clone(&self.context))?;
        let next = |(mut batches, table): (Batches, Arc<Self>)| async {
            Some((batches.next().await?, (batches, table)))
        };
        Ok(stream::unfold((batches.boxed(), self), next).boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_costs_twice_its_width_and_an_index_entry() {
        assert_eq!(build_bytes(0.0, 100.0), 0.0);
        for rows in [1e3, 1.5e6, 1e18] {
            let index = build_bytes(rows, 100.0) / rows - 200.0;
            assert!((30.0..=43.0).contains(&index), "{index}");
        }
    }
}
