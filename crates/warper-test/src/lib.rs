//! Checks the plans, work and time of DataFusion queries against a baseline that is committed with
//! the code. The session may have Warper or not.
//!
//! ```no_run
//! # async fn test(ctx: datafusion::prelude::SessionContext) -> datafusion::error::Result<()> {
//! warper_test::Suite::new(&ctx, "tests/baseline.yaml")
//!     .sql("orders by day", "SELECT day, count(*) FROM orders GROUP BY day")
//!     .dataframe("all customers", ctx.table("customers").await?)
//!     .assert()
//!     .await;
//! # Ok(()) }
//! ```
//!
//! `WARPER_SAVE_BASELINE=1 cargo test` writes the baseline.
//!
//! To read the code, start with `suite`, and follow it to `session`, `check` and `save`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `work`, `limits` | what is counted, and how far it may grow |
//! | `probe` | counts what DataFusion's metrics leave out |
//! | `outline`, `outliner` | a plan as a few lines of text, and how a physical plan becomes one |
//! | `machine` | the calibration that times are relative to |
//! | `baseline` | the baseline file |
//! | `query` | the queries and set-up statements of a suite |
//! | `runner` | runs work under a time-out |
//! | `session` | a copy of the app's session with repeatable plans, and one run in it |
//! | `report` | verdicts as text, JUnit and Markdown |
//! | `check`, `save` | how a query is judged, and how it is recorded |
//! | `suite` | the API that a test calls |

mod baseline;
mod check;
mod error;
mod limits;
mod machine;
mod outline;
mod outliner;
mod probe;
mod query;
mod report;
mod runner;
mod save;
mod session;
mod suite;
mod work;

pub use baseline::pinned_partitions;
pub use error::TestError;
pub use limits::Limits;
pub use report::{Finding, Report, Verdict};
pub use runner::{Runner, Unfinished, runtime};
pub use suite::Suite;
