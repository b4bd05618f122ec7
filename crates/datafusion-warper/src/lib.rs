//! Better DataFusion plans, from cardinality estimates that are learned and follow drift.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_warper::{Warper, WarperSessionExt};
//!
//! let state = SessionStateBuilder::new()
//!     .with_default_features()
//!     .with_warper(Warper::new())
//!     .build();
//! let ctx = SessionContext::new_with_state(state);
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `planner` | wraps the session's query planner |
//! | `describe` | turns logical plans into queries that a model understands |
//! | `analyse` | estimates every node from one `snapshot` |
//! | `order` | chooses the order of joins, by `cost` |
//! | `physical` | the statistics provider, and each join's side, type and spilling |
//! | `similarity` | distance filters and distance joins |
//! | `tables` | identity, versions and background reads |
//! | `drops` | notices dropped tables |
//! | `learn` | the background thread that publishes snapshots |
//! | `state` | snapshots in an object store |
//! | `status` | the SQL table functions |

mod analyse;
mod builder;
mod cost;
mod describe;
mod drops;
mod error;
mod learn;
mod options;
mod order;
mod physical;
mod planner;
mod session;
mod similarity;
mod snapshot;
mod state;
mod status;
mod tables;
mod warper;

pub use builder::WarperBuilder;
pub use error::WarperError;
pub use options::{Decision, WarperOptions};
pub use physical::{JoinAlgorithm, JoinChoice, plan_choices};
pub use session::WarperSessionExt;
pub use state::{StateError, StateStore};
pub use warper::Warper;
pub use warper_core::{AdaptOptions, Estimate, Estimator, Query, Source};
pub use warper_exec::distance_functions;
