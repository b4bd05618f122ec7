//! What a scenario says, and how it is read and checked. `docs/scenarios.md` describes each key.
//!
//! This file has the types. `load` reads a file and expands its sweep, `source` points errors at
//! their lines, and `check` refuses what cannot run. `arms`, `workloads` and `plan` interpret the
//! arms, the workloads' names and the `plan` setting.

mod arms;
mod check;
mod load;
mod plan;
mod source;
#[cfg(test)]
mod tests;
mod workloads;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_yaml::{Mapping, Value};

pub use arms::{Arm, BASELINE, FROZEN, Labels, Method, STALE, WARPER};
pub use load::{Experiment, SHIPPED, text_of};
pub use plan::PlanSetting;
pub use source::ScenarioFile;
pub use workloads::{Mixture, RangeMethod, SearchKind};

/// One replay of a drift: a scenario file, with its overrides and one cell of its sweep applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub about: String,
    pub data: Data,
    pub model: String,
    pub arms: Vec<String>,
    pub adapt: BTreeMap<String, Mapping>,
    pub seed: u64,
    pub seeds: usize,
    pub workload: Queries,
    pub training_steps: usize,
    pub arrivals: Arrivals,
    pub timeline: Vec<Phase>,
    pub settings: Vec<Setting>,
    pub timing: Timing,
    pub plan: PlanSetting,
    pub measure_gap: bool,
    pub sweep: Vec<BTreeMap<String, Vec<Value>>>,
    pub expect: Expectations,
    #[serde(skip)]
    pub source: ScenarioFile,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            about: String::new(),
            data: Data::default(),
            model: "lm-mlp".into(),
            arms: ["static", BASELINE, WARPER].map(String::from).into(),
            adapt: BTreeMap::new(),
            seed: 0,
            seeds: 3,
            workload: Queries::default(),
            training_steps: 12_000,
            arrivals: Arrivals::default(),
            timeline: vec![Phase::default()],
            settings: Vec::new(),
            timing: Timing::default(),
            plan: PlanSetting::default(),
            measure_gap: false,
            sweep: Vec::new(),
            expect: Expectations::default(),
            source: ScenarioFile::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DataKind {
    #[default]
    Tpch,
    Imdb,
    Poker,
    File,
    Tables,
    Vectors,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    pub kind: DataKind,
    pub scale: f64,
    pub path: Option<String>,
    pub columns: Vec<String>,
    /// For each table whose rows arrive over time, the column that says when.
    pub arrive_by: BTreeMap<String, String>,
    pub until: Option<Value>,
}

impl Default for Data {
    fn default() -> Self {
        Self {
            kind: DataKind::default(),
            scale: 1.0,
            path: None,
            columns: Vec::new(),
            arrive_by: BTreeMap::new(),
            until: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Literals {
    Vary,
    Keep,
    Repeat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queries {
    pub train: String,
    pub train_tables: Vec<String>,
    pub adapted_to: Option<String>,
    pub drift: String,
    pub clauses: Option<[usize; 2]>,
    pub max_tables: usize,
    pub literals: Option<Literals>,
    pub train_queries: usize,
    pub test_queries: usize,
}

impl Default for Queries {
    fn default() -> Self {
        Self {
            train: "w12".into(),
            train_tables: Vec::new(),
            adapted_to: None,
            drift: "w345".into(),
            clauses: None,
            max_tables: 5,
            literals: None,
            train_queries: 8000,
            test_queries: 1000,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Arrivals {
    pub per_minute: f64,
    pub period_seconds: f64,
    pub counted: bool,
}

impl Default for Arrivals {
    fn default() -> Self {
        Self {
            per_minute: 12.0,
            period_seconds: 90.0,
            counted: true,
        }
    }
}

/// How a phase's workload takes over from the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    #[default]
    Abrupt,
    Gradual,
    ShortLived,
    Periodic,
    Overlapping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Phase {
    pub workload: Option<String>,
    pub tables: Vec<String>,
    pub minutes: f64,
    pub shape: Shape,
    pub share: f64,
    pub cycles: usize,
    pub changes: Vec<Change>,
}

impl Default for Phase {
    fn default() -> Self {
        Self {
            workload: None,
            tables: Vec::new(),
            minutes: 30.0,
            shape: Shape::default(),
            share: 0.5,
            cycles: 2,
            changes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Append,
    Update,
    Delete,
    SortAndTruncate,
    Arrive,
}

/// A change to the data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub kind: ChangeKind,
    pub table: Option<String>,
    pub column: Option<String>,
    #[serde(default = "half")]
    pub fraction: f64,
    #[serde(default = "fifth")]
    pub top: f64,
    pub until: Option<Value>,
    #[serde(default)]
    pub at_minute: f64,
}

fn fifth() -> f64 {
    0.2
}

fn half() -> f64 {
    0.5
}

/// Which decisions an arm's estimates drive, and on what storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    Spill,
    JoinType,
    BuildSide,
    Joins,
    Plan,
}

impl Setting {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spill => "spill",
            Self::JoinType => "join-type",
            Self::BuildSide => "build-side",
            Self::Joins => "joins",
            Self::Plan => "plan",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clock {
    #[default]
    Wall,
    Cpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    pub queries: Option<usize>,
    pub max_rounds: usize,
    pub repeats: usize,
    pub partitions: usize,
    pub memory_mib: f64,
    pub timeout_seconds: Option<f64>,
    pub min_tables: usize,
    pub min_rows: f64,
    pub max_rows: f64,
    pub join_order: bool,
    /// Off by default, so that the arms differ only in their estimates.
    pub replan: bool,
    pub clock: Clock,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            queries: None,
            max_rounds: 3,
            repeats: 2,
            partitions: 2,
            memory_mib: 64.0,
            timeout_seconds: None,
            min_tables: 1,
            min_rows: 0.0,
            max_rows: 1e7,
            join_order: true,
            replan: false,
            clock: Clock::default(),
        }
    }
}

/// What `--check` demands of the `warper` arm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectations {
    pub min_speedup: Option<f64>,
    pub max_gmq_ratio: Option<f64>,
    pub max_regret_ratio: Option<f64>,
    pub max_regret_to_static: Option<f64>,
    pub min_static_regret: Option<f64>,
    pub max_worse_settings: Option<f64>,
    pub min_coverage: Option<f64>,
    pub max_coverage: Option<f64>,
    pub max_latency_to_stock: Option<f64>,
    pub max_failures: Option<f64>,
}

impl Scenario {
    /// How many adaptation periods fit in `minutes`.
    pub fn periods(&self, minutes: f64) -> usize {
        (minutes * 60.0 / self.arrivals.period_seconds).round() as usize
    }

    /// How many test queries one round times at each step.
    pub fn timed_queries(&self) -> usize {
        self.timing.queries.unwrap_or(30)
    }

    /// When a timed query has failed. By default it grows with generated data past scale 1.
    pub fn timeout_seconds(&self) -> f64 {
        let by_scale = (10.0 * self.data.scale).clamp(10.0, 1e4);
        self.timing.timeout_seconds.unwrap_or(by_scale)
    }

    /// The name of phase `index`'s workload, and the key that gave it.
    pub fn phase_workload(&self, index: usize) -> (String, &str) {
        match &self.timeline[index].workload {
            Some(name) => (format!("timeline.{index}.workload"), name),
            None => ("workload.drift".into(), &self.workload.drift),
        }
    }
}
