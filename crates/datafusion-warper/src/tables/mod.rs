//! Tracks the tables that queries have used, notices their changes, and reads them in the
//! background.
//!
//! Read `table`, `registry` and `origin` for how tables are identified, and then `version` and
//! `source` for how they are read.
//!
//! | File | Job |
//! | --- | --- |
//! | `table` | one table, and its state at one moment |
//! | `registry` | tracks tables, and holds their providers weakly |
//! | `origin` | says when two providers read the same rows |
//! | `catalogs` | identifies a table by its name within one live catalog |
//! | `info` | what the app says about a table |
//! | `forgotten` | names the tables whose learned state must be erased |
//! | `rereads` | says which providers may be scanned again |
//! | `version` | notices changes, from a table's list of files or batches |
//! | `content` | hashes a table's bytes, which are the same in any copy |
//! | `source` | reads a table for sketches and counts |
//! | `part` | picks evenly spaced runs of a table's rows |
//! | `batch_size` | keeps background reads within the app's memory limit |
//! | `budget` | limits on bytes read and CPU time |
//! | `pace` | keeps running work within its CPU budget, and stops it |
//! | `failure` | says why a read failed, without quoting the data |
//! | `float_bounds` | removes the min and max of Parquet columns that may hold NaN |
//! | `cached` | counts a table's hits and misses in the cache of columns |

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
