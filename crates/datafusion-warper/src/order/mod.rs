//! Chooses the order of a region's joins.
//!
//! | File | Job |
//! | --- | --- |
//! | `graph` | which sets of leaves can be joined, and how |
//! | `search` | dynamic programming, after greedy steps if the region is large |
//! | `rebuild` | the logical plan of a chosen order |

mod graph;
mod rebuild;
mod search;

pub(crate) use graph::JoinGraph;
pub(crate) use rebuild::Rebuilder;
pub(crate) use search::{Search, Tree};
