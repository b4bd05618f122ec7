//! A sketch reads every column, so a batch of the usual 8,192 rows can be far larger than any
//! that the app's own queries make.

use datafusion::arrow::datatypes::Schema;
use datafusion::execution::memory_pool::MemoryLimit;

/// The bytes that one batch of a background read may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchBytes(usize);

impl BatchBytes {
    /// Holds 8,192 rows of up to 1 KiB.
    pub const MOST: Self = Self(8 << 20);

    /// A batch may take one part in this many of the memory limit, since a reader's buffers take
    /// several times a batch. The number is otherwise arbitrary.
    const BATCHES_IN_LIMIT: usize = 16;

    pub fn within(limit: &MemoryLimit) -> Self {
        match limit {
            MemoryLimit::Finite(bytes) => Self(Self::MOST.0.min(bytes / Self::BATCHES_IN_LIMIT)),
            _ => Self::MOST,
        }
    }

    /// The rows of a batch, given the bytes that a row takes in its file, where known.
    pub fn rows(self, schema: &Schema, stored_row_bytes: usize) -> usize {
        /// A string's view, and some text.
        const VARIABLE_WIDTH: usize = 32;
        let fields = schema.fields().iter();
        let widths = fields.map(|f| f.data_type().primitive_width().unwrap_or(VARIABLE_WIDTH));
        (self.0 / widths.sum::<usize>().max(stored_row_bytes).max(1)).max(1)
    }
}
