//! Exact counts and sketches of Arrow tables.

mod annotator;
mod error;
mod filter;
mod join;
mod sketch;
mod source;

pub use annotator::ScanAnnotator;
pub use error::{Result, ScanError};
pub use filter::{PreparedTable, count_filters, mask, supports, value_at};
pub use join::{JoinKey, KeyDomains};
pub use sketch::{KeyOverlap, SketchOptions, Sketches, TableSketch};
pub use source::{
    BatchSource, Batches, MemorySource, RowFilter, Sources, TablePart, evaluator, row_filter,
};
