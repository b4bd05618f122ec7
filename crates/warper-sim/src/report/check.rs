use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::{ArmSummary, SettingSummary};
use crate::scenario::{BASELINE, Expectations, STALE, Setting, WARPER};

/// The arms whose ranges are judged.
const CALIBRATED: [&str; 3] = [WARPER, "hybrid", "feedback"];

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
    // Settings weigh alike, however long their queries take.
    let regret_ratio = |other| {
        let counted = settings.iter().filter(|setting| setting.counts_regret);
        let share = |setting: &SettingSummary, arm| Some(setting.arm(arm)?.regret.as_ref()?.share);
        let shares =
            counted.filter_map(|setting| share(setting, WARPER).zip(share(setting, other)));
        let (own, other) = shares.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        (other > 0.0).then(|| own / other)
    };
    let drives_everything = [Setting::Plan, Setting::Joins].map(Setting::name);
    let static_regret = (settings
        .iter()
        .filter(|s| drives_everything.contains(&s.name)))
    .filter_map(|setting| Some(setting.arm(STALE)?.regret.as_ref()?.share))
    .reduce(f64::min);
    let judged = || settings.iter().filter_map(|setting| setting.arm(WARPER));
    let is_worse = |arm: &ArmSummary| {
        let (stale, tuned) = (
            arm.against_static.as_ref()?,
            arm.against_fine_tune.as_ref()?,
        );
        Some(usize::from(stale.is_loss() || tuned.is_loss()))
    };
    let worse_settings = judged().filter_map(is_worse).sum1::<usize>();
    let coverages = || {
        let arms = (settings.iter()).flat_map(|s| CALIBRATED.iter().filter_map(|name| s.arm(name)));
        arms.flat_map(|arm| arm.phase_coverage.iter().copied())
    };
    let failures = judged().filter_map(|arm| arm.failures).sum1::<usize>();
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
            regret_ratio(BASELINE),
            "`warper`, `oracle`, a setting that tells estimators apart, and a `fine-tune` that has regret",
        ),
        (
            "max_regret_to_static",
            expect.max_regret_to_static,
            regret_ratio(STALE),
            "`warper`, `oracle`, a setting that tells estimators apart, and a `static` that has regret",
        ),
        (
            "min_static_regret",
            expect.min_static_regret,
            static_regret,
            "the setting `plan` or `joins`, and the arms `static` and `oracle`",
        ),
        (
            "max_worse_settings",
            expect.max_worse_settings,
            worse_settings.map(|n| n as f64),
            "a setting, and the arms `warper`, `static` and `fine-tune`",
        ),
        (
            "min_coverage",
            expect.min_coverage,
            coverages().reduce(f64::min),
            "the arm `warper`, `hybrid` or `feedback`",
        ),
        (
            "max_coverage",
            expect.max_coverage,
            coverages().reduce(f64::max),
            "the arm `warper`, `hybrid` or `feedback`",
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
