//! Connects the cache of decoded columns, from `warper-cache`, to plans and tables.
//!
//! | File, in reading order | Job |
//! | --- | --- |
//! | `rules` | the physical rules that add the cache to Parquet scans, and remove it again |
//! | `handle` | one Warper's cache, whose entries it counts and forgets by table |
//! | `absent` | replaces both files on DataFusion 55, which has no cache |

#[cfg(feature = "df55")]
mod absent;
#[cfg(not(feature = "df55"))]
mod handle;
#[cfg(not(feature = "df55"))]
mod rules;

#[cfg(feature = "df55")]
pub(crate) use absent::{Cache, install};
#[cfg(not(feature = "df55"))]
pub(crate) use {handle::Cache, rules::install};
