use datafusion::arrow::array::{Array, RecordBatch, downcast_integer_array};
use datafusion::arrow::compute::{max, min};
use datafusion::common::config::ExecutionOptions;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{NullEquality, Result};
use datafusion::physical_plan::joins::HashJoinExec;

use crate::memory::Size;

/// The bytes of a row's position, in an index and in its chain of equal keys.
const POSITION: f64 = 4.0;

/// The most memory that a hash join takes to build on `rows` rows of `row_width` bytes.
///
/// Of that, 30 to 43 bytes a row are the index. One dense integer key needs as few as 8.
pub fn build_bytes(rows: f64, row_width: f64) -> f64 {
    // The batches, and their concatenation.
    2.0 * rows * row_width + largest_index_bytes(rows)
}

/// Like `build_bytes`, for batches whose size was measured.
pub fn peak_bytes(size: Size) -> usize {
    size.bytes + size.copied + largest_index_bytes(size.rows as f64) as usize
}

fn largest_index_bytes(rows: f64) -> f64 {
    // By default an array is chosen for a range of keys that is at least 15% full.
    hash_map_bytes(rows).max(array_bytes(rows, rows / 0.15))
}

fn hash_map_bytes(rows: f64) -> f64 {
    // Buckets of 17 bytes, a power of two of them, at most 7/8 full.
    17.0 * (rows * 8.0 / 7.0).floor().log2().ceil().exp2() + POSITION * rows
}

fn array_bytes(rows: f64, key_range: f64) -> f64 {
    POSITION * (key_range + rows)
}

/// A build side in memory. It is charged no more than DataFusion's own join would charge it.
pub struct Collected<'a> {
    join: &'a HashJoinExec,
    options: &'a ExecutionOptions,
    pub batches: Vec<RecordBatch>,
    pub size: Size,
    buffers: RecordBatchMemoryCounter,
    /// The least and greatest key, while the join could index them by an array.
    key_bounds: Option<(i128, i128)>,
}

impl<'a> Collected<'a> {
    pub fn new(join: &'a HashJoinExec, options: &'a ExecutionOptions) -> Self {
        Self {
            join,
            options,
            batches: Vec::new(),
            size: Size::default(),
            buffers: RecordBatchMemoryCounter::new(),
            key_bounds: (join.on.len() == 1).then_some((i128::MAX, i128::MIN)),
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some(bounds) = self.key_bounds {
            let keys = self.join.on[0].0.evaluate(&batch)?;
            self.key_bounds = self.widened(bounds, &keys.into_array(batch.num_rows())?);
        }
        self.size = self.size.plus(&batch)?;
        self.buffers.count_batch(&batch);
        self.batches.push(batch);
        Ok(())
    }

    /// Batches may share buffers, and may use only a part of them.
    pub fn bytes(&self) -> usize {
        self.size.bytes.min(self.buffers.memory_usage())
    }

    /// The index that the join would build on these batches.
    pub fn index_bytes(&self) -> usize {
        let rows = self.size.rows as f64;
        let is_dense = |range: &f64| {
            *range <= self.options.perfect_hash_join_small_build_threshold as f64
                || rows / range > self.options.perfect_hash_join_min_key_density
        };
        let bounds = self.key_bounds.filter(|(low, high)| low <= high);
        match bounds
            .map(|(low, high)| (high - low + 1) as f64)
            .filter(is_dense)
        {
            Some(range) => array_bytes(rows, range) as usize,
            None => hash_map_bytes(rows) as usize,
        }
    }

    /// The most memory that the join takes to build on them.
    pub fn peak_bytes(&self) -> usize {
        let copied = match self.batches.len() {
            0 | 1 => 0,
            _ => self.size.copied.min(self.bytes()),
        };
        self.bytes() + copied + self.index_bytes()
    }

    fn widened(&self, (low, high): (i128, i128), keys: &dyn Array) -> Option<(i128, i128)> {
        if self.join.null_equality == NullEquality::NullEqualsNull && keys.null_count() > 0 {
            return None;
        }
        let bounds = downcast_integer_array!(
            keys => min(keys).map(i128::from).zip(max(keys).map(i128::from)),
            _ => return None
        );
        let (least, greatest) = bounds.unwrap_or((low, high));
        Some((low.min(least), high.max(greatest)))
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
