//! Exact counts and sketches of Arrow tables.

mod error;
mod source;

pub use error::{Result, ScanError};
pub use source::{BatchSource, Batches, MemorySource, RowFilter, evaluator, row_filter};
