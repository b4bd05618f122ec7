use std::collections::BTreeMap;

use crate::replay::{Replay, Score};
use crate::scenario::{Arm, Method, Scenario};
use crate::timings::Latencies;
use crate::trial::Trial;
use crate::world::World;

/// Everything that the replay of one data set produced.
pub struct Recording {
    pub scenario: Scenario,
    pub world: World,
    pub arms: Vec<Arm>,
    pub trials: Vec<Trial>,
    /// The replay of each arm that goes through the timeline, by seed and arm name.
    pub replays: BTreeMap<(u64, String), Replay>,
    /// The scores, on the first phase, of a model that was trained only on that phase.
    pub retrained: Option<Vec<Score>>,
    pub latencies: Latencies,
}

impl Recording {
    pub fn replay(&self, seed: u64, arm: &str) -> Option<&Replay> {
        self.replays.get(&(seed, arm.into()))
    }

    /// The position of the arm that knows the true counts, if it runs.
    pub fn oracle(&self) -> Option<usize> {
        (self.arms.iter()).position(|arm| arm.method == Method::Oracle)
    }
}
