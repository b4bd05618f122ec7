//! The queries on which an arm lost most to the oracle.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::Recording;
use crate::scenario::Setting;

/// How many queries are shown for each arm. Arbitrary.
const LISTED: usize = 3;

/// A query that an arm ran more slowly than the oracle.
#[derive(Clone, Debug, Serialize)]
pub struct Loss {
    /// The query.
    pub sql: String,
    /// What it added to the arm's regret.
    pub regret_ms: f64,
    /// The arm's plan that added most.
    pub own: TimedPlan,
    /// The plan that true counts gave, or else the best that was found.
    pub oracle: TimedPlan,
}

/// A plan, and how it ran.
#[derive(Clone, Debug, Serialize)]
pub struct TimedPlan {
    /// Its joins and scans with their rows, each build side first.
    pub outline: String,
    /// Its time, unless it failed or timed out.
    pub ms: Option<f64>,
}

/// The largest losses first.
pub fn largest(setting: Setting, arm: usize, recording: &Recording) -> Vec<Loss> {
    let latencies = &recording.latencies;
    // The lost milliseconds by query, and then by the arm's plan and the reference's.
    let mut lost = BTreeMap::<usize, BTreeMap<[usize; 2], f64>>::new();
    for (_, pairs) in recording.pairs_from(1, setting, arm) {
        let runs = (pairs.len() * recording.trials.len()) as f64;
        for [own, best] in pairs {
            let by_plans = lost.entry(own.query).or_default();
            *by_plans.entry([own.plan, best.plan]).or_default() +=
                (recording.execution_ms(own) - recording.execution_ms(best)) / runs;
        }
    }
    let loss = |(query, by_plans): (usize, BTreeMap<[usize; 2], f64>)| {
        let (plans, _) = by_plans.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let [own, oracle] = plans.map(|plan| TimedPlan {
            outline: latencies.plans[plan].outline.clone(),
            ms: latencies.plans[plan].ms(),
        });
        let regret_ms = by_plans.values().sum();
        (regret_ms > 0.0).then(|| Loss {
            sql: latencies.queries[query].sql.clone(),
            regret_ms,
            own,
            oracle,
        })
    };
    let losses = lost.into_iter().filter_map(loss);
    let losses = losses.sorted_by(|a, b| b.regret_ms.total_cmp(&a.regret_ms));
    losses.take(LISTED).collect()
}
