//! The results of timing queries: which plan each arm chose, and how long each plan took.

use std::collections::HashMap;

use crate::quantile::quantile;
use crate::scenario::Setting;

/// One arm of one seed, at one step, in one setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub setting: Setting,
    pub seed: u64,
    pub arm: usize,
    pub step: usize,
}

/// What an arm made of one timed query.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// A position in [`Latencies::queries`].
    pub query: usize,
    /// A position in [`Latencies::plans`].
    pub plan: usize,
    pub planning_ms: f64,
}

/// A query that was timed on one version of the data.
pub struct TimedQuery {
    pub sql: String,
    /// Whether its true counts are available.
    pub is_counted: bool,
    /// The fastest of all arms' choices, unless they all failed.
    pub best: Option<Choice>,
}

#[derive(Default)]
pub struct Latencies {
    pub queries: Vec<TimedQuery>,
    pub plans: Vec<Measured>,
    /// The choice for each of a step's timed queries.
    pub choices: HashMap<Slot, Vec<Choice>>,
}

/// The runs of one plan.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub description: String,
    /// Its joins and scans, with their rows.
    pub outline: String,
    pub runs_ms: Vec<f64>,
    /// Why it failed, if it did or timed out. It is then not run again.
    pub failure: Option<String>,
    pub rows_built: usize,
    pub bytes_spilled: usize,
}

impl Measured {
    /// The median run, unless the plan failed.
    pub fn ms(&self) -> Option<f64> {
        if self.failure.is_some() {
            return None;
        }
        quantile(self.runs_ms.iter().copied(), 0.5)
    }
}
