//! Replays data and workload drifts and measures what adaptation is worth.
//!
//! ```no_run
//! use warper_sim::{Experiment, Simulator};
//!
//! let experiment = Experiment::load("driftA", &["data.scale=0.1".into()])?;
//! println!("{}", Simulator::default().run(&experiment)?);
//! # Ok::<(), warper_sim::SimError>(())
//! ```
//!
//! A run goes through these modules in turn: `scenario`, `data` and `workload`, `world`, `trial`,
//! `replay` or `app`, `latency` and `report`. `simulation` calls them. They share these terms:
//!
//! - An *arm* is one of the ways of estimating that are compared, such as a model that never
//!   adapts.
//! - An *arrival* is a query that an arm may learn from. A *test query* only measures the arm.
//! - A *step* is one period of adaptation, and a *phase* is the steps of one drift.
//! - A *scope* is the queries that one model serves.
//! - A *setting* says which planning decisions an arm's estimates drive, and on what storage.
//! - The *oracle* is the arm that knows the true counts. An arm's *regret* is its latency above the
//!   oracle's.
//! - A *cell* is one combination of the values that a scenario sweeps over.

mod app;
mod data;
mod error;
mod latency;
mod logical;
mod models;
mod progress;
mod quantile;
mod recording;
mod replay;
mod report;
mod scenario;
mod simulation;
mod table;
mod timings;
mod trial;
mod workload;
mod world;

pub use data::{Scope, Table, Tables};
pub use error::{Result, SimError};
pub use models::ModelSetup;
pub use progress::Progress;
pub use report::{
    ArmSummary, Check, CurvePoint, Interval, Loss, Outcome, PhaseSummary, QueryCloud, Regret,
    Report, Row, Run, Saving, SettingSummary, TimedPlan,
};
pub use scenario::{Experiment, SHIPPED};
pub use simulation::Simulator;
pub use warper_files as files;
