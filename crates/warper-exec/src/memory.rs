use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch};
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use parking_lot::Mutex;

/// The memory that the partitions of a join may hold between them.
#[derive(Debug)]
pub struct Budget {
    limit: AtomicUsize,
    held: AtomicUsize,
    /// A partition may use this many bytes even if the pool refuses them, as any operator does for
    /// its batches in flight. Forcing the pool to grant them would fail other operators instead.
    floor: usize,
}

impl Budget {
    const MAX_FLOOR: usize = 1 << 20;

    pub fn new(limit: usize, partitions: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.into(),
            held: 0.into(),
            floor: (limit / partitions.max(1)).min(Self::MAX_FLOOR),
        })
    }

    /// Changes the limit. Memory that is already held beyond a lower limit is not taken back.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Ordering::Relaxed);
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// The bytes in one of `shares` equal shares of the limit, but at least `floor`.
    pub fn share(&self, shares: usize) -> usize {
        (self.limit.load(Ordering::Relaxed) / shares.max(1)).max(self.floor)
    }

    fn try_take(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Ordering::Relaxed);
        let add = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        (self
            .held
            .try_update(Ordering::Relaxed, Ordering::Relaxed, add))
        .is_ok()
    }

    fn give_back(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }
}

/// The memory that one partition holds. It counts against both the join's budget and the pool.
#[derive(Debug)]
pub struct Allowance {
    /// The lock is needed because a resize reads the size and then changes it, and the partitions
    /// of a broadcast (`CollectLeft`) join share one allowance.
    reservation: Mutex<MemoryReservation>,
    budget: Arc<Budget>,
    cap: usize,
}

impl Allowance {
    pub fn new(name: String, pool: &Arc<dyn MemoryPool>, budget: Arc<Budget>) -> Self {
        Self {
            reservation: Mutex::new(MemoryConsumer::new(name).register(pool)),
            budget,
            cap: usize::MAX,
        }
    }

    /// An allowance that counts against the budget but not the pool, for memory not yet in use.
    pub fn outside_pool(budget: Arc<Budget>) -> Self {
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        Self::new(String::new(), &pool, budget)
    }

    /// Never holds more than `cap`, even if the budget has it.
    pub fn capped_at(mut self, cap: usize) -> Self {
        self.cap = cap;
        self
    }

    /// Resizes the reservation to `bytes`. Returns whether the join may use that much.
    pub fn try_hold(&self, bytes: usize) -> bool {
        if bytes > self.cap {
            return false;
        }
        self.keep(bytes);
        let reservation = self.reservation.lock();
        let more = bytes.saturating_sub(reservation.size());
        if more == 0 {
            return true;
        }
        if self.budget.try_take(more) {
            if reservation.try_grow(more).is_ok() {
                return true;
            }
            self.budget.give_back(more);
        }
        bytes <= self.budget.floor
    }

    /// Gives back all but `bytes`.
    pub fn keep(&self, bytes: usize) {
        let reservation = self.reservation.lock();
        let excess = reservation.size().saturating_sub(bytes);
        if excess > 0 {
            reservation.shrink(excess);
            self.budget.give_back(excess);
        }
    }

    pub fn held(&self) -> usize {
        self.reservation.lock().size()
    }

    pub fn cap(&self) -> usize {
        self.cap
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.keep(0);
    }
}

/// The size of some batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub rows: usize,
    pub bytes: usize,
    /// The part of `bytes` that concatenation copies: all but the data buffers of view arrays.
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
        let allowance = Allowance::new("shared".into(), &pool, Budget::new(usize::MAX, 2));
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
