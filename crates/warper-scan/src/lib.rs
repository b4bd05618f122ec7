//! Exact counts and sketches of Arrow tables.

mod error;
mod filter;
mod source;

pub use error::{Result, ScanError};
pub use filter::{PreparedTable, count_filters, mask, supports, value_at};
pub use source::{BatchSource, Batches, MemorySource, RowFilter, evaluator, row_filter};
