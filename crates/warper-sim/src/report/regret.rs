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
#[derive(Clone, Debug, Serialize)]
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

impl Regret {
    pub(super) fn new(setting: Setting, arm: usize, evidence: &Evidence<'_>) -> Option<Self> {
        let oracle = evidence
            .arms
            .iter()
            .position(|arm| arm.method == Method::Oracle)?;
        let plans = &evidence.latencies.plans;
        let timeout = evidence.scenario.timeout_seconds() * 1e3;
        let execution = |choice: &Choice| plans[choice.plan].ms().unwrap_or(timeout);
        let seeds = evidence.trials.len() as f64;
        let (mut own_ms, mut oracle_ms, mut regressed, mut worst_ratio) = (0.0, 0.0, 0.0, 1.0f64);
        // How many times each plan's figure enters the regret, less the times that it cancels.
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
            let pairs = || choices(arm).iter().zip(choices(oracle));
            worst_ratio = pairs()
                .map(|(own, best)| execution(own) / execution(best))
                .fold(worst_ratio, f64::max);
            let latency = |arm| mean(choices(arm).iter().map(|c| c.planning_ms + execution(c)));
            let (Some(own), Some(best), 1..) = (latency(arm), latency(oracle), step) else {
                continue;
            };
            own_ms += own / seeds;
            oracle_ms += best / seeds;
            regressed += f64::from(own > best * (1.0 + MATERIAL_SHARE)) / seeds;
            for (choice, sign) in pairs().flat_map(|(own, best)| [(own, 1.0), (best, -1.0)]) {
                *weights.entry(choice.plan).or_default() +=
                    sign / (seeds * choices(arm).len() as f64);
            }
        }
        let variance = |(plan, weight): (usize, f64)| {
            (weight * plans[plan].ms().unwrap_or(0.0)).powi(2) / plans[plan].runs_ms.len() as f64
        };
        let noise_ms =
            (relative_variance(plans) * weights.into_iter().map(variance).sum::<f64>()).sqrt();
        let ms = own_ms - oracle_ms;
        (oracle_ms > 0.0).then(|| Self {
            ms,
            share: ms / oracle_ms,
            noise_ms,
            material: ms > MATERIAL_SHARE * oracle_ms && ms > MATERIAL_NOISES * noise_ms,
            regressed_minutes: regressed * evidence.scenario.arrivals.period_seconds / 60.0,
            worst_ratio,
        })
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
