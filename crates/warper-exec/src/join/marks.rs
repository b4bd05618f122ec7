use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::buffer::BooleanBuffer;

/// A bitmap of the rows that have found a match, which partitions can set concurrently.
#[derive(Debug)]
pub struct Marks(Vec<AtomicU64>);

impl Marks {
    pub fn new(rows: usize) -> Self {
        Self(Vec::from_iter((0..rows.div_ceil(64)).map(|_| 0.into())))
    }

    pub fn set(&self, row: usize) {
        // Read first, since a needless write would evict the word from other cores' CPU caches.
        if !self.get(row) {
            self.0[row / 64].fetch_or(1 << (row % 64), Relaxed);
        }
    }

    fn get(&self, row: usize) -> bool {
        self.0[row / 64].load(Relaxed) >> (row % 64) & 1 == 1
    }

    pub fn of(&self, rows: Range<usize>) -> BooleanBuffer {
        BooleanBuffer::collect_bool(rows.len(), |row| self.get(rows.start + row))
    }
}
