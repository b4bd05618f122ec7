//! Puts the cache of decoded columns into plans, and knows whose entries it holds.
//!
//! | File | Job |
//! | --- | --- |
//! | `handle` | the cache of one Warper, by tables |
//! | `rules` | the last rule, which gives scans the cache, and the first, which takes it away |
//! | `absent` | stands in for those on DataFusion 55 |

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
