//! A bounded cache of decoded columns for DataFusion's Parquet scans.
//!
//! An entry is one column of one row group of one version of a file. [`ColumnCache::serve`] turns
//! a scan into one that uses the entries, and leaves to DataFusion's reader what they lack.
//!
//! | Module | Job |
//! | --- | --- |
//! | `block` | a run of a column's values, in a compact form |
//! | `key` | what an entry belongs to |
//! | `demand` | how much a column that is not held has been asked for |
//! | `entries` | holds the entries within the size, and decides which to admit |
//! | `scan` | reads files from entries, and fills them |
//! | `cache` | the handle that an app holds |

mod block;
mod cache;
mod demand;
mod entries;
mod key;
mod scan;
#[cfg(test)]
mod tests;

pub use cache::{ColumnCache, without_cache};
pub use demand::Statement;
pub use key::{StoreKey, StoredFile};
pub use scan::{Listener, Lookups, Request, RowTests};
