//! Reads Parquet files from the cache's entries, and fills them.
//!
//! | File | Job |
//! | --- | --- |
//! | `request` | what the planner says of a scan |
//! | `eligible` | the scans that the cache must pass by |
//! | `source` | stands in for DataFusion's source of Parquet files |
//! | `layout` | the columns of one file that a scan needs, and its expressions over them |
//! | `groups` | the row groups of one file that statistics leave, in order |
//! | `file` | gives each row group to the cache or to DataFusion's reader |
//! | `group` | reads one row group, block by block |
//! | `decode` | decodes the columns that the cache lacks |
//! | `filter` | tests rows before their other columns are copied |
//! | `output` | makes batches of the session's size |

mod decode;
mod eligible;
mod file;
mod filter;
mod group;
mod groups;
mod layout;
mod output;
mod request;
mod source;

pub use request::{Listener, Lookups, Request, RowTests};
pub(crate) use source::CachedSource;
