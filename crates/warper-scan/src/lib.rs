//! Exact counts and sketches of Arrow tables. This crate does not depend on DataFusion.
//!
//! [`ScanAnnotator`] computes the true row counts that models learn from. [`Sketches`] estimates
//! such counts from samples. Read the modules in this order:
//!
//! | Module | Job |
//! | --- | --- |
//! | `source` | [`BatchSource`], through which tables are read |
//! | `filter` | Evaluates and counts filters on one table |
//! | `join` | Counts equi-joins without running them |
//! | `annotator` | Counts a batch of queries, by `filter` and `join` |
//! | `sketch` | Builds samples and histograms, and estimates from them |
//! | `concat`, `memory`, `error` | Helpers |

#[cfg(feature = "df55")]
extern crate df55_arrow as arrow;
#[cfg(feature = "df55")]
extern crate df55_arrow_select as arrow_select;

mod annotator;
mod concat;
mod error;
mod filter;
mod join;
mod memory;
mod sketch;
mod source;

pub use annotator::ScanAnnotator;
pub use concat::concat_widening;
pub use error::{Result, ScanError};
pub use filter::{PreparedTable, count_filters, mask, supports, value_at};
pub use join::{JoinKey, KeyDomains};
pub use memory::held_bytes;
pub use sketch::{Frequencies, KeyOverlap, SampledKey, SketchOptions, Sketches, TableSketch, ipc};
pub use source::{
    BatchSource, Batches, MemorySource, RowFilter, Sources, TablePart, evaluator, row_filter,
};
