//! Passes the keys of a join's build side to the scans below its probe side, which then drop the
//! rows that the join would.
//!
//! DataFusion's own dynamic filters only prune Parquet by statistics. These test each row of any
//! source. A test may pass any row, so it never replaces a join or a filter. Across an
//! inequality only a bound is passed, by which Parquet scans prune, as they do by a subquery's value.
//!
//! | File | Job |
//! | --- | --- |
//! | `key_set` | the keys, as a bitmap or a Bloom filter |
//! | `exchange` | collects them from the build side, and lets scans wait for them |
//! | `expr` | the test of a row, as an expression |
//! | `route` | the inputs of a node that a column comes from |
//! | `offer` | a join's keys on their way down, and the nodes at both ends |
//! | `place` | follows each join's keys down, and tests them where that pays |
//! | `parquet` | has the Parquet reader prune, and test rows before it decodes their other columns |

pub mod exchange;
pub mod expr;
mod key_set;
mod offer;
mod parquet;
mod place;
mod route;

pub(super) use place::add_key_filters;
