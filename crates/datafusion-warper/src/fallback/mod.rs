//! Replaces a plan that fails or outgrows its estimates, and tries DataFusion's once on
//! statements that repeat.
//!
//! | File | Job |
//! | --- | --- |
//! | `statement` | what a running plan knows of its statement, and how it gets another plan |
//! | `exec` | the node at the root |
//! | `execution` | chooses the plan that answers |
//! | `start` | starts a plan, and holds its rows back while it can still be replaced |
//! | `allowance` | counts the work of its joins, and holds them back when that is too much |
//! | `cause` | what a failure says of the plan |
//! | `blocking` | whether all of a plan's joins end before its first row |
//! | `history` | the run times, failures and counts of statements |

mod allowance;
mod blocking;
mod cause;
mod exec;
mod execution;
mod history;
mod start;
mod statement;

pub(crate) use allowance::Terms;
pub(crate) use blocking::joins_end_first;
pub(crate) use exec::Retrying;
pub(crate) use execution::Planned;
pub(crate) use history::{History, Verdict};
pub(crate) use statement::{Effort, Fallback, OtherPlans, Purpose, Replacement};
