//! Runs DataFusion's plan when ours fails, and tries it once on statements that repeat.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | the node at the root, which chooses the plan that answers |
//! | `start` | starts a plan, and holds its rows back while it can still be replaced |
//! | `blocking` | whether all of a plan's joins end before its first row |
//! | `history` | the run times and failures of statements |

mod blocking;
mod exec;
mod history;
mod start;

pub(crate) use blocking::joins_end_first;
pub(crate) use exec::{Fallback, Purpose, Retrying};
pub(crate) use history::{History, Verdict};
