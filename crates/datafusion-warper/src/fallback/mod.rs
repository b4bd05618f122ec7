//! Replaces a running plan that fails or outgrows its estimates. For a statement that repeats, it
//! also times DataFusion's plan once, which is called a *trial*.
//!
//! Read `exec` and then `execution`, which calls the other files.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | `FallbackExec`, the node at the root |
//! | `execution` | chooses the plan that gives the result |
//! | `statement` | what a running plan knows of its statement, and how it gets another plan |
//! | `start` | starts a plan, and holds its rows back while it can still be replaced |
//! | `allowance` | counts the work of a plan's joins, and pauses them when they do too much |
//! | `cause` | classifies the error of a failed plan |
//! | `blocking` | says whether all of a plan's joins end before its first row |
//! | `history` | stores the run times, failures and row counts of statements |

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
