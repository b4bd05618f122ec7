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
//! Each module imports only the modules above it in this table. To follow a query, start at
//! `planner`, and then read `stages` and `physical`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `compat` | how DataFusion 55 differs from 56 |
//! | `cluster` | what planning needs of an engine that splits plans over workers |
//! | `options` | the settings of a session |
//! | `simulation` | what only simulations and tests use |
//! | `tables` | identifies tables, notices their changes, and reads them in the background |
//! | `plan` | the plain data that passes between the stages |
//! | `journal` | recent events and errors |
//! | `snapshot` | all that Warper has learned, as planning reads it |
//! | `shapes` | the history of statements that differ only in their literals |
//! | `cost` | prices joins and expressions |
//! | `bind` | finds tables and regions of joins in a logical plan |
//! | `estimate` | says how many rows each node gives |
//! | `rewrite` | improves the logical plan |
//! | `annotate` | marks the logical plan with its estimates |
//! | `stages` | runs `bind`, `estimate`, `rewrite` and `annotate` in order |
//! | `operator` | helpers for writing and inspecting physical operators |
//! | `observe` | counts the rows of a running plan |
//! | `fallback` | replaces a plan that fails or outgrows its estimates, and runs trials |
//! | `physical` | chooses each join's side, algorithm and memory |
//! | `cache` | gives Parquet scans the cache of decoded columns |
//! | `codec` | encodes Warper's nodes for another process |
//! | `state` | saves snapshots in an object store |
//! | `error` | why work that the app asked for failed |
//! | `config` | the settings that all sessions share |
//! | `learn` | turns the reports of queries into the next snapshot |
//! | `runtime` | runs `learn` on a background thread |
//! | `warper` | the handle that an app holds |
//! | `planner` | wraps the session's query planner |
//! | `status` | the SQL table functions |
//! | `drops` | notices dropped tables |
//! | `session` | installs Warper in a session |

#[cfg(not(any(feature = "df55", feature = "df56")))]
compile_error!("turn on the `df56` feature for DataFusion 56, or `df55` for DataFusion 55");

#[cfg(feature = "df55")]
extern crate df55_datafusion as datafusion;
#[cfg(feature = "df55")]
extern crate df55_datafusion_proto as datafusion_proto;
#[cfg(feature = "df55")]
extern crate df55_object_store as object_store;

mod annotate;
mod bind;
mod cache;
mod cluster;
#[cfg(any(feature = "proto", feature = "df55"))]
mod codec;
mod compat;
mod config;
mod cost;
mod drops;
mod error;
mod estimate;
mod fallback;
mod journal;
mod learn;
mod observe;
mod operator;
mod options;
mod physical;
mod plan;
mod planner;
mod rewrite;
mod runtime;
mod session;
mod shapes;
pub mod simulation;
mod snapshot;
mod stages;
mod state;
mod status;
mod tables;
mod warper;

pub use cluster::{Cluster, ClusterSize};
#[cfg(any(feature = "proto", feature = "df55"))]
pub use codec::WarperCodec;
pub use error::WarperError;
pub use operator::{JoinAlgorithm, JoinChoice, plan_choices};
pub use options::WarperOptions;
pub use session::WarperSessionExt;
#[doc(no_inline)]
pub use simulation::{Decision, OwnModels, Spent};
pub use state::{StateError, StateStore};
pub use tables::TableInfo;
pub use warper::{Warper, WarperBuilder};
pub use warper_core::{
    AdaptOptions, Annotator, ColumnRef, DistanceFilter, DistanceJoin, Estimate, Estimator, Filter,
    Metric, Opaque, Point, Query, Relation, RelationSet, Residual, Source, Subplans, TableId,
    Value,
};
pub use warper_exec::distance_functions;
