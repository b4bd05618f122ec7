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
//! `replay` or `app`, `latency` and `report`. `simulation` calls them.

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
