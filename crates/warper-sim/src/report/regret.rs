//! An arm's latency against the reference: the oracle's plan, or else the best that was found.

use std::collections::HashMap;

use itertools::{Itertools, iproduct};
use serde::Serialize;

use super::interval::{Interval, Resamples};
use super::{Recording, Row, mean};
use crate::scenario::Setting;
use crate::timings::{Choice, Slot};

/// A difference is material if it exceeds this share of the reference's latency, and its interval
/// excludes zero.
pub const MATERIAL_SHARE: f64 = 0.05;

/// An arm's latency above the reference. A failure counts as the time-out. Seeds are averaged.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Regret {
    /// The excess of the mean latency, summed over the steps from 1.
    pub ms: f64,
    /// `ms` as a share of the reference's sum.
    pub share: f64,
    /// The share's 90% interval over queries, seeds and repeats.
    pub interval: [f64; 2],
    /// The standard error of `ms`.
    pub noise_ms: f64,
    /// Whether the share exceeds 5%, and its interval lies above zero.
    pub material: bool,
    /// The virtual minutes in which the arm was over 5% slower than the reference.
    pub regressed_minutes: f64,
    /// The largest ratio of one query's execution time to that of the reference's plan.
    pub worst_ratio: f64,
}

/// How much faster an arm's queries were than another's. It is negative if they were slower.
#[derive(Clone, Debug, Serialize)]
pub struct Saving {
    /// The other arm.
    pub against: String,
    /// The mean for one query, from step 1.
    pub ms_per_query: f64,
    /// The saving as a share of the other arm's latency.
    pub share: f64,
    /// Whether its size exceeds 5% of the reference's latency, and its interval does not hold zero.
    pub material: bool,
}

/// Mean latencies summed over the steps from 1, in the run and then in each resample of it.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub by_arm: HashMap<String, Vec<f64>>,
    pub reference: Vec<f64>,
}

impl Totals {
    pub fn new(setting: Setting, recording: &Recording) -> Self {
        let all = recording.pairs_from(1, setting, 0);
        let queries = all.flat_map(|(_, pairs)| pairs).map(|[own, _]| own.query);
        let places: HashMap<_, _> = queries.unique().zip(0..).collect();
        if places.is_empty() {
            return Self::default();
        }
        let resamples = Resamples::new(recording.trials.len(), places.len());
        let sums = |arm, side: usize| {
            let mut ms = vec![vec![0.0; places.len()]; recording.trials.len()];
            for (trial, pairs) in recording.pairs_from(1, setting, arm) {
                for choice in pairs.iter().map(|pair| pair[side]) {
                    ms[trial][places[&choice.query]] +=
                        recording.latency_ms(choice) / pairs.len() as f64;
                }
            }
            resamples.sums(&ms)
        };
        let arms = recording.arms.iter().enumerate();
        Self {
            by_arm: (arms.map(|(at, arm)| (arm.name.clone(), sums(at, 0)))).collect(),
            reference: sums(0, 1),
        }
    }

    /// An arm's total in one resample.
    pub fn ms(&self, arm: &str, resample: usize) -> Option<f64> {
        self.by_arm.get(arm)?.get(resample).copied()
    }

    /// An arm's regret in one resample, as a share of the reference's total.
    pub fn regret(&self, arm: &str, resample: usize) -> Option<f64> {
        Some(self.ms(arm, resample)? / self.reference.get(resample)? - 1.0)
    }

    /// How much more regret `arm` has than `other` in one resample.
    pub fn excess(&self, arm: &str, other: &str, resample: usize) -> Option<f64> {
        Some(self.regret(arm, resample)? - self.regret(other, resample)?)
    }
}

impl Recording {
    /// Each of a slot's choices, paired with the reference's. A query that no arm finished is left
    /// out.
    pub(super) fn pairs(&self, slot: Slot) -> Vec<[Choice; 2]> {
        let choices = |arm| self.latencies.choices.get(&Slot { arm, ..slot });
        let oracle = self.oracle().and_then(choices);
        let own = choices(slot.arm).into_iter().flatten().enumerate();
        let pair = |(at, own): (usize, &Choice)| {
            let query = &self.latencies.queries[own.query];
            let best = query.best?;
            match oracle {
                Some(oracle) if query.is_counted => Some([*own, oracle[at]]),
                _ => Some([*own, best]),
            }
        };
        own.filter_map(pair).collect()
    }

    /// The `pairs` of every seed and of each step from `first` on, each with its seed's index.
    pub(super) fn pairs_from(
        &self,
        first: usize,
        setting: Setting,
        arm: usize,
    ) -> impl Iterator<Item = (usize, Vec<[Choice; 2]>)> {
        let slots = iproduct!(0..self.trials.len(), first..self.world.steps.len());
        slots.map(move |(trial, step)| {
            let seed = self.trials[trial].seed;
            let slot = Slot {
                setting,
                seed,
                arm,
                step,
            };
            (trial, self.pairs(slot))
        })
    }

    /// A choice's time to run, or the time-out if it failed.
    pub(super) fn execution_ms(&self, choice: Choice) -> f64 {
        let timeout = self.scenario.timeout_seconds() * 1e3;
        self.latencies.plans[choice.plan].ms().unwrap_or(timeout)
    }

    pub(super) fn latency_ms(&self, choice: Choice) -> f64 {
        choice.planning_ms + self.execution_ms(choice)
    }
}

impl Regret {
    /// `rows` are the arm's own.
    pub(super) fn new(
        (setting, arm): (Setting, usize),
        totals: &Totals,
        rows: &[&Row],
        recording: &Recording,
    ) -> Option<Self> {
        let name = &recording.arms[arm].name;
        let share = Interval::of(|at| totals.regret(name, at))?;
        let resampled = totals.by_arm[name].iter().zip(&totals.reference);
        let ms = Vec::from_iter(resampled.map(|(own, reference)| own - reference));
        let is_slow = |row: &&&Row| row.step > 0 && row.regret > Some(MATERIAL_SHARE);
        let slow_steps = rows.iter().filter(is_slow).count() as f64 / recording.trials.len() as f64;
        let pairs = recording
            .pairs_from(0, setting, arm)
            .flat_map(|(_, own)| own);
        let ratios =
            pairs.map(|[own, best]| recording.execution_ms(own) / recording.execution_ms(best));
        Some(Self {
            ms: ms[0],
            share: share.measured,
            interval: [share.low, share.high],
            noise_ms: mean(ms.iter().map(|each| (each - ms[0]).powi(2)))?.sqrt(),
            material: share.measured > MATERIAL_SHARE && share.low > 0.0,
            regressed_minutes: slow_steps * recording.scenario.arrivals.period_seconds / 60.0,
            worst_ratio: ratios.fold(1.0, f64::max),
        })
    }
}

impl Saving {
    /// What `arm` saves against `other`. `steps` is the number of steps that `totals` covers.
    pub(super) fn new(totals: &Totals, arm: &str, other: &str, steps: usize) -> Option<Self> {
        let excess = Interval::of(|at| totals.excess(arm, other, at))?;
        let (own_ms, other_ms) = (totals.ms(arm, 0)?, totals.ms(other, 0)?);
        Some(Self {
            against: other.into(),
            ms_per_query: (other_ms - own_ms) / steps as f64,
            share: 1.0 - own_ms / other_ms,
            material: excess.measured.abs() > MATERIAL_SHARE && excess.low * excess.high > 0.0,
        })
    }

    pub(super) fn is_gain(&self) -> bool {
        self.material && self.ms_per_query > 0.0
    }

    pub(super) fn is_loss(&self) -> bool {
        self.material && self.ms_per_query < 0.0
    }
}
