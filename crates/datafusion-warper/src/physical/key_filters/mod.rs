//! Key filters pass the keys of a join's build side to the scans below its probe side. The scans
//! then drop the rows that the join would drop.
//!
//! DataFusion's own dynamic filters only prune Parquet by statistics. A key filter tests each row
//! of any source. It may let any row pass, so it never replaces a join or a filter. For an
//! inequality, only the least or the greatest key is passed. Parquet scans prune by that bound, and
//! also by the value of a scalar subquery.
//!
//! Read `place` for the planning, and `exchange` for what happens at run time.
//!
//! | File | Job |
//! | --- | --- |
//! | `place` | follows each join's keys down the plan, and adds a filter where that pays |
//! | `offer` | the keys that a join could send, and helpers that add the nodes at both ends |
//! | `route` | finds the input columns that an output column of a node comes from |
//! | `parquet` | makes the Parquet reader prune, and test rows before it decodes other columns |
//! | `exchange` | collects the keys from the build side, and lets scans wait for them |
//! | `key_set` | stores the keys, as a bitmap or a Bloom filter |
//! | `expr` | the `PhysicalExpr` that tests a row |

pub mod exchange;
pub mod expr;
mod key_set;
mod offer;
mod parquet;
mod place;
mod route;

pub(super) use place::add_key_filters;
