//! The tables that queries have used.
//!
//! | File | Job |
//! | --- | --- |
//! | `table` | one table, and its state at one moment |
//! | `registry` | tracks tables, and holds their providers weakly |
//! | `origin` | says when two providers read the same rows |
//! | `catalogs` | follows a name within one live catalog |
//! | `info` | what the app says of a table |
//! | `forgotten` | names the tables of which nothing may be kept |
//! | `rereads` | says which providers may be scanned again |
//! | `part` | evenly spaced runs of a table's rows |
//! | `source` | reads a table for sketches and counts |
//! | `batch_size` | keeps those reads within the app's memory limit |
//! | `cached` | what the cache of columns has done for a table |
//! | `budget` | limits on bytes read and CPU time |
//! | `pace` | keeps work within its CPU time as it runs, and stops it |
//! | `failure` | says why a read failed, without quoting the data |
//! | `float_bounds` | doubts the bounds of Parquet files that may hold NaN |
//! | `version` | notices changes, by a table's list of files or batches |
//! | `content` | hashes a table's bytes, which are the same in any copy |

mod batch_size;
mod budget;
mod cached;
mod catalogs;
mod content;
mod failure;
mod float_bounds;
mod forgotten;
mod info;
mod origin;
mod pace;
mod part;
mod registry;
mod rereads;
mod source;
mod table;
mod version;

pub(crate) use budget::Budget;
pub(crate) use cached::{BackgroundScans, CacheUse};
pub(crate) use content::Content;
pub(crate) use failure::ReadFailure;
pub(crate) use float_bounds::{has_floats, may_hide_nan, without_float_bounds};
pub(crate) use forgotten::{Forgotten, imaginary_id, rests_on};
pub(crate) use info::TableHook;
pub use info::TableInfo;
#[cfg(not(feature = "df55"))]
pub(crate) use origin::StoreId;
pub(crate) use origin::{Storage, is_transient};
pub(crate) use pace::{Pace, Throttle};
pub(crate) use registry::Tables;
pub(crate) use rereads::Rereads;
pub(crate) use source::{Reader, TableSource};
pub(crate) use table::{Table, TableUse, next_incarnation, plain_name};
pub(crate) use version::{BatchHashes, UNKNOWN_SHARE, Version};
