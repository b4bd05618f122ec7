use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch};
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

/// The memory that one partition of a join may hold.
#[derive(Debug)]
pub struct Allowance {
    pool: Arc<dyn MemoryPool>,
    /// A resize reads the size and then changes it, and a broadcast join's partitions share one.
    reservation: Mutex<MemoryReservation>,
    budget: usize,
}

impl Allowance {
    /// A join works with this much even when the pool refuses it, as any operator does with its
    /// batches in flight. Forcing it on the pool would fail the other operators instead.
    const FLOOR: usize = 1 << 20;

    /// A join leaves one part in this many of the pool free, since the sorts and aggregates that
    /// start after it need some memory even to spill.
    const HEADROOM: usize = 4;

    pub fn new(name: String, pool: &Arc<dyn MemoryPool>, budget: usize) -> Self {
        Self {
            pool: Arc::clone(pool),
            reservation: Mutex::new(MemoryConsumer::new(name).register(pool)),
            budget,
        }
    }

    /// Reserves `bytes` in place of what was held, if the join may hold that much now.
    pub fn try_hold(&self, bytes: usize) -> bool {
        let reservation = self.reservation.lock();
        let more = bytes.saturating_sub(reservation.size());
        let leaves_room = || match self.pool.memory_limit() {
            MemoryLimit::Finite(limit) => {
                self.pool.reserved() + more <= limit - limit / Self::HEADROOM
            }
            MemoryLimit::Infinite | MemoryLimit::Unknown => true,
        };
        let reserve = || (more == 0 || leaves_room()) && reservation.try_resize(bytes).is_ok();
        bytes <= self.budget && (reserve() || bytes <= Self::FLOOR)
    }

    /// Gives back all but `bytes`.
    pub fn keep(&self, bytes: usize) {
        let reservation = self.reservation.lock();
        reservation.resize(bytes.min(reservation.size()));
    }

    pub fn budget(&self) -> usize {
        self.budget
    }
}

/// The size of some batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub rows: usize,
    pub bytes: usize,
    /// Those of the bytes that concatenation copies: all but the strings behind views.
    pub copied: usize,
}

impl Size {
    pub fn plus(mut self, batch: &RecordBatch) -> Result<Self> {
        self.rows += batch.num_rows();
        for column in batch.columns() {
            let bytes = column.to_data().get_slice_memory_size()?;
            self.bytes += bytes;
            self.copied += match column.data_type() {
                DataType::Utf8View | DataType::BinaryView => size_of::<u128>() * column.len(),
                _ => bytes,
            };
        }
        Ok(self)
    }
}

/// Copies out the strings of view columns that use less than half of the buffers they pin.
pub fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    fn sparse<T: ByteViewType>(views: &GenericByteViewArray<T>) -> bool {
        let pinned: usize = views.data_buffers().iter().map(|b| b.capacity()).sum();
        pinned > 2 * views.total_buffer_bytes_used()
    }
    if batch.num_columns() == 0 {
        return Ok(batch);
    }
    let (schema, columns, _) = batch.into_parts();
    let columns = columns.into_iter().map(|column| -> ArrayRef {
        match (column.as_string_view_opt(), column.as_binary_view_opt()) {
            (Some(views), _) if sparse(views) => Arc::new(views.gc()),
            (_, Some(views)) if sparse(views) => Arc::new(views.gc()),
            _ => column,
        }
    });
    Ok(RecordBatch::try_new(schema, columns.collect())?)
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    #[test]
    fn partitions_that_give_memory_back_at_once_give_it_back_once() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 30));
        let allowance = Allowance::new("shared".into(), &pool, usize::MAX);
        let partition = || {
            for _ in 0..200_000 {
                assert!(allowance.try_hold(8 << 20));
                allowance.keep(1 << 20);
            }
        };
        std::thread::scope(|scope| drop([scope.spawn(partition), scope.spawn(partition)]));
        assert_eq!(pool.reserved(), 1 << 20);
    }
}
