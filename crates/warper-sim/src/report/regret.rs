use std::collections::BTreeMap;

use itertools::iproduct;
use serde::Serialize;

use super::{Evidence, mean};
use crate::latency::{Choice, Measured, Slot};
use crate::scenario::{Method, Setting};

/// Regret is material above this share of the oracle's latency and this many times the noise.
const MATERIAL_SHARE: f64 = 0.05;
const MATERIAL_NOISES: f64 = 3.0;

/// An arm's latency above the oracle's. A failure counts as the time-out. Seeds are averaged.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Regret {
    /// The excess of the mean latency, summed over the steps from 1.
    pub ms: f64,
    /// That, as a share of the oracle's sum.
    pub share: f64,
    /// The standard error that timing noise gives `ms`.
    pub noise_ms: f64,
    /// Whether it exceeds 5% of the oracle's latency and 3 times the noise.
    pub material: bool,
    /// The virtual minutes in which the arm was over 5% slower than the oracle.
    pub regressed_minutes: f64,
    /// The largest ratio of one query's execution time to that of the oracle's plan.
    pub worst_ratio: f64,
}

/// How much faster an arm's queries were than another's. It is negative if they were slower.
#[derive(Clone, Debug, Serialize)]
pub struct Saving {
    /// The mean for one query, from step 1.
    pub ms_per_query: f64,
    /// That, as a share of the other arm's latency.
    pub share: f64,
    /// Whether its size exceeds 5% of the oracle's latency and 3 times the noise. With no oracle,
    /// the faster of the two stands in.
    pub material: bool,
}

/// Two arms' mean latencies, each summed over the steps from 1 and averaged over the seeds.
struct Comparison {
    own_ms: f64,
    other_ms: f64,
    noise_ms: f64,
    slower_steps: f64,
    worst_ratio: f64,
}

impl Comparison {
    fn new(setting: Setting, [own, other]: [usize; 2], evidence: &Evidence<'_>) -> Option<Self> {
        let plans = &evidence.latencies.plans;
        let execution = |choice: &Choice| evidence.execution_ms(choice.plan);
        let seeds = evidence.trials.len() as f64;
        let (mut own_ms, mut other_ms, mut slower_steps, mut worst_ratio) = (0.0, 0.0, 0.0, 1.0f64);
        // How many times each plan's figure enters the difference, less the times that it cancels.
        let mut weights = BTreeMap::<usize, f64>::new();
        for (trial, step) in iproduct!(evidence.trials, 0..evidence.world.steps.len()) {
            let choices = |arm| {
                &evidence.latencies.choices[&Slot {
                    setting,
                    seed: trial.seed,
                    arm,
                    step,
                }]
            };
            let pairs = || choices(own).iter().zip(choices(other));
            worst_ratio = pairs()
                .map(|(own, other)| execution(own) / execution(other))
                .fold(worst_ratio, f64::max);
            let latency = |arm| mean(choices(arm).iter().map(|c| c.planning_ms + execution(c)));
            let (Some(own_mean), Some(other_mean), 1..) = (latency(own), latency(other), step)
            else {
                continue;
            };
            own_ms += own_mean / seeds;
            other_ms += other_mean / seeds;
            slower_steps += f64::from(own_mean > other_mean * (1.0 + MATERIAL_SHARE)) / seeds;
            for (choice, sign) in pairs().flat_map(|(own, other)| [(own, 1.0), (other, -1.0)]) {
                *weights.entry(choice.plan).or_default() +=
                    sign / (seeds * choices(own).len() as f64);
            }
        }
        let variance = |(plan, weight): (usize, f64)| {
            (weight * plans[plan].ms().unwrap_or(0.0)).powi(2) / plans[plan].runs_ms.len() as f64
        };
        let noise_ms =
            (relative_variance(plans) * weights.into_iter().map(variance).sum::<f64>()).sqrt();
        (other_ms > 0.0).then_some(Self {
            own_ms,
            other_ms,
            noise_ms,
            slower_steps,
            worst_ratio,
        })
    }

    fn is_material(&self, ms: f64, oracle_ms: f64) -> bool {
        ms > MATERIAL_SHARE * oracle_ms && ms > MATERIAL_NOISES * self.noise_ms
    }
}

impl Evidence<'_> {
    pub(super) fn oracle(&self) -> Option<usize> {
        (self.arms.iter()).position(|arm| arm.method == Method::Oracle)
    }

    /// A plan's time, or the time-out if it failed.
    pub(super) fn execution_ms(&self, plan: usize) -> f64 {
        let timeout = self.scenario.timeout_seconds() * 1e3;
        self.latencies.plans[plan].ms().unwrap_or(timeout)
    }
}

impl Regret {
    pub(super) fn new(setting: Setting, arm: usize, evidence: &Evidence<'_>) -> Option<Self> {
        let found = Comparison::new(setting, [arm, evidence.oracle()?], evidence)?;
        let ms = found.own_ms - found.other_ms;
        Some(Self {
            ms,
            share: ms / found.other_ms,
            noise_ms: found.noise_ms,
            material: found.is_material(ms, found.other_ms),
            regressed_minutes: found.slower_steps * evidence.scenario.arrivals.period_seconds
                / 60.0,
            worst_ratio: found.worst_ratio,
        })
    }
}

impl Saving {
    /// What `arm` saves against the arm named `other`.
    pub(super) fn new(
        setting: Setting,
        arm: usize,
        other: &str,
        evidence: &Evidence<'_>,
    ) -> Option<Self> {
        let other = evidence.arms.iter().position(|arm| arm.name == other)?;
        let found = Comparison::new(setting, [arm, other], evidence)?;
        let oracle = (evidence.oracle())
            .and_then(|oracle| Comparison::new(setting, [arm, oracle], evidence));
        let oracle_ms = oracle.map_or(found.own_ms.min(found.other_ms), |oracle| oracle.other_ms);
        let ms = found.other_ms - found.own_ms;
        Some(Self {
            ms_per_query: ms / (evidence.world.steps.len() - 1) as f64,
            share: ms / found.other_ms,
            material: found.is_material(ms.abs(), oracle_ms),
        })
    }

    pub(super) fn is_gain(&self) -> bool {
        self.material && self.ms_per_query > 0.0
    }

    pub(super) fn is_loss(&self) -> bool {
        self.material && self.ms_per_query < 0.0
    }
}

/// The variance of one run's logarithm, pooled over the plans that ran more than once.
fn relative_variance(plans: &[Measured]) -> f64 {
    let variance = |plan: &Measured| {
        let logs = || plan.runs_ms.iter().map(|ms| ms.ln());
        let centre = mean(logs())?;
        let squares: f64 = logs().map(|log| (log - centre).powi(2)).sum();
        (plan.runs_ms.len() > 1 && !plan.failed).then(|| squares / (plan.runs_ms.len() - 1) as f64)
    };
    mean(plans.iter().filter_map(variance)).unwrap_or(0.0)
}
