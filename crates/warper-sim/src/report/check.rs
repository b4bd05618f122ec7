use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::{ArmSummary, SettingSummary};
use crate::scenario::{BASELINE, Expectations, WARPER};

/// One line of a scenario's `expect:` block, and how the run did.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The key in the block.
    pub key: &'static str,
    /// Its value there.
    pub bound: f64,
    /// What was measured, if it could be.
    pub measured: Option<f64>,
    /// Whether there is a measurement, and it is within the bound.
    pub passed: bool,
    /// What a measurement needs.
    #[serde(skip)]
    needs: &'static str,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.passed { "met" } else { "MISSED" };
        write!(f, "{verdict}: {} {}, ", self.key, self.bound)?;
        match self.measured {
            Some(measured) => write!(f, "measured {measured:.2}"),
            None => write!(f, "not measured: it needs {}", self.needs),
        }
    }
}

pub fn all(expect: &Expectations, settings: &[SettingSummary]) -> Vec<Check> {
    let against = |other: &'static str| {
        settings
            .iter()
            .filter_map(move |s| Some((s.arm(WARPER)?, s.arm(other)?)))
    };
    let worst =
        |other, ratio: fn(&ArmSummary, &ArmSummary) -> Option<f64>, worse: fn(f64, f64) -> f64| {
            let ratios: Option<Vec<_>> = against(other)
                .map(|(own, other)| ratio(own, other))
                .collect();
            ratios?.into_iter().reduce(worse)
        };
    let regrets = against(BASELINE)
        .filter_map(|(own, baseline)| own.regret.as_ref().zip(baseline.regret.as_ref()));
    // A setting where either arm's regret is material counts, so that Warper cannot hide its own.
    let material = regrets.filter(|(own, baseline)| own.material || baseline.material);
    let sums = material
        .map(|(own, baseline)| (own.ms, baseline.ms))
        .reduce(|a, b| (a.0 + b.0, a.1 + b.1));
    let failures = settings
        .iter()
        .filter_map(|setting| setting.arm(WARPER)?.failures)
        .sum1::<usize>();
    let checks = [
        (
            "min_speedup",
            expect.min_speedup,
            worst(BASELINE, |own, _| own.speedups[2], f64::min),
            "`warper` to reach the final GMQ of a `fine-tune` that gains",
        ),
        (
            "max_gmq_ratio",
            expect.max_gmq_ratio,
            worst(
                BASELINE,
                |own, other| Some(own.phase_gmq.last()? / other.phase_gmq.last()?),
                f64::max,
            ),
            "the arms `warper` and `fine-tune`",
        ),
        (
            "max_regret_ratio",
            expect.max_regret_ratio,
            sums.filter(|(_, baseline)| *baseline > 0.0)
                .map(|(own, baseline)| own / baseline),
            "`warper`, `oracle` and a setting where `fine-tune` has material regret",
        ),
        (
            "max_latency_to_stock",
            expect.max_latency_to_stock,
            worst(
                "stock",
                |own, stock| Some(own.latency_ms? / stock.latency_ms?),
                f64::max,
            ),
            "a setting, and the arms `warper` and `stock`",
        ),
        (
            "max_failures",
            expect.max_failures,
            failures.map(|n| n as f64),
            "a setting, and the arm `warper`",
        ),
    ];
    let check = |(key, bound, measured, needs): (&'static str, Option<f64>, Option<f64>, _)| {
        let bound = bound?;
        let passed = measured.is_some_and(|m| {
            if key.starts_with("min") {
                m >= bound
            } else {
                m <= bound
            }
        });
        Some(Check {
            key,
            bound,
            measured,
            passed,
            needs,
        })
    };
    checks.into_iter().filter_map(check).collect()
}
