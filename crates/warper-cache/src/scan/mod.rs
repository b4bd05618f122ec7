//! Reads Parquet files from the cache's entries, and fills the entries.
//!
//! A running scan goes from `source` through `partition` and `file` to `group`. In these files a
//! *test* is a predicate on rows, and a *part* is a column, or one field of a struct column.
//!
//! | File | Job |
//! | --- | --- |
//! | `request` | what the planner tells the cache about a scan |
//! | `eligible` | decides which scans the cache can serve |
//! | `conditions` | the tests that a scan applies to its rows |
//! | `layout` | the columns of one file that a scan needs, and its expressions over them |
//! | `filter` | tests rows before their other columns are copied |
//! | `output` | makes batches of the session's size |
//! | `partition` | one partition of a running scan |
//! | `open` | a file whose footer has been read |
//! | `groups` | the row groups of one file that survive pruning, in order |
//! | `decode` | decodes the columns that the cache lacks |
//! | `group` | reads one row group, block by block |
//! | `file` | gives each row group to the cache or to DataFusion's reader |
//! | `source` | stands in for DataFusion's `ParquetSource` |

mod conditions;
mod decode;
mod eligible;
mod file;
mod filter;
mod group;
mod groups;
mod layout;
mod open;
mod output;
mod partition;
mod request;
mod source;

pub use request::{Listener, Lookups, Request, RowTests};
pub(crate) use source::CachedSource;
