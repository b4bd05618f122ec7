//! A bounded cache of decoded columns for DataFusion's Parquet scans.
//!
//! An entry is one column of one row group of one version of a file. [`ColumnCache::serve`] turns a
//! scan into one that reads from the entries, and leaves the rest to DataFusion's reader. Start
//! with `cache`, then read `entries` for the admission policy and `scan` for the reading.
//!
//! | Module | Job |
//! | --- | --- |
//! | `block` | a run of a column's values, in a compact form |
//! | `key` | identifies the store, file version and column of an entry |
//! | `demand` | how often a column that is not cached has been requested |
//! | `entries` | holds the entries within the size limit, and decides which to admit |
//! | `scan` | reads files from entries, and fills the entries |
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
