use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::regret::MATERIAL_SHARE;
use super::{ArmSummary, Interval, SettingSummary};
use crate::scenario::{BASELINE, Expectations, STALE, WARPER};

/// The arms whose ranges are judged.
const CALIBRATED: [&str; 3] = [WARPER, "hybrid", "feedback"];

/// How a measurement compares with its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Its whole interval is within the bound.
    Met,
    /// Its interval contains the bound.
    Unsure,
    /// Its whole interval is beyond the bound, or it could not be measured.
    Missed,
}

/// One line of a scenario's `expect:` block, and how the run did.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The key in the block.
    pub key: &'static str,
    /// Its value there.
    pub bound: f64,
    /// What was measured, if it could be.
    pub measured: Option<f64>,
    /// The measurement with its interval. The interval has no width if no timing is involved.
    pub interval: Option<Interval>,
    /// The verdict.
    pub outcome: Outcome,
    /// Whether the bound was not missed.
    pub passed: bool,
    /// What a scenario needs for this to be measured.
    #[serde(skip)]
    needs: &'static str,
}

impl Check {
    fn new(key: &'static str, bound: f64, found: Option<Interval>, needs: &'static str) -> Self {
        let holds = |value: f64| {
            if key.starts_with("min") {
                value >= bound
            } else {
                value <= bound
            }
        };
        let outcome = match found.map(|found| [found.low, found.high].map(holds)) {
            Some([true, true]) => Outcome::Met,
            Some([false, false]) | None => Outcome::Missed,
            Some(_) => Outcome::Unsure,
        };
        Self {
            key,
            bound,
            measured: found.map(|found| found.measured),
            interval: found,
            outcome,
            passed: outcome != Outcome::Missed,
            needs,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.outcome {
            Outcome::Met => "met",
            Outcome::Unsure => "unsure",
            Outcome::Missed => "MISSED",
        };
        write!(f, "{verdict}: {} {}, ", self.key, self.bound)?;
        let Some(found) = self.interval else {
            return write!(f, "not measured: it needs {}", self.needs);
        };
        let text = |value: f64| {
            if value < f64::MAX {
                format!("{value:.2}")
            } else {
                "unbounded".into()
            }
        };
        write!(f, "measured {}", text(found.measured))?;
        if found.low < found.high {
            write!(f, " ({} to {})", text(found.low), text(found.high))
        } else {
            Ok(())
        }
    }
}

/// The settings in which more queries could settle a check. There are none once one is missed.
pub fn unsure_settings(expect: &Expectations, settings: &[SettingSummary]) -> Vec<&'static str> {
    let checks = all(expect, settings);
    if checks.iter().any(|check| !check.passed) {
        return Vec::new();
    }
    let unsure = checks.iter().positions(|c| c.outcome == Outcome::Unsure);
    let unsure = unsure.collect_vec();
    let is_open = |setting: &&SettingSummary| {
        let alone = all(expect, std::slice::from_ref(setting));
        let mut alone = unsure.iter().map(|at| &alone[*at]);
        alone.any(|check| check.measured.is_some() && check.outcome != Outcome::Met)
    };
    settings.iter().filter(is_open).map(|s| s.name).collect()
}

pub fn all(expect: &Expectations, settings: &[SettingSummary]) -> Vec<Check> {
    let totals = || settings.iter().map(|setting| &setting.totals);
    let against_baseline = |ratio: fn(&ArmSummary, &ArmSummary) -> Option<f64>,
                            worse: fn(f64, f64) -> f64| {
        let pairs = (settings.iter()).filter_map(|s| s.arm(WARPER).zip(s.arm(BASELINE)));
        let ratios: Option<Vec<_>> = pairs.map(|(own, other)| ratio(own, other)).collect();
        ratios?.into_iter().reduce(worse).map(Interval::exact)
    };
    // All settings have the same weight, however long their queries take.
    let regret_ratio = |other| {
        Interval::of(|at| {
            let counted = settings.iter().filter(|setting| setting.counts_regret);
            let shares = counted.filter_map(|setting| {
                (setting.totals.regret(WARPER, at)).zip(setting.totals.regret(other, at))
            });
            let (own, other) = shares.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
            Some(if other > 0.0 { own / other } else { f64::MAX })
        })
    };
    let static_regret = Interval::of(|at| {
        let whole = settings.iter().filter(|setting| setting.drives_all());
        (whole.filter_map(|setting| setting.totals.regret(STALE, at))).reduce(f64::min)
    });
    // If the `warper` arm does not run, the `hybrid` arm is judged instead.
    let has_warper = settings.iter().any(|setting| setting.arm(WARPER).is_some());
    let judged = if has_warper { WARPER } else { "hybrid" };
    let worse_settings = Interval::of(|at| {
        let worse = totals().filter_map(|totals| {
            let [stale, tuned] = [STALE, BASELINE].map(|other| totals.excess(WARPER, other, at));
            Some(f64::from(stale?.max(tuned?) > MATERIAL_SHARE))
        });
        worse.sum1()
    });
    let latency_to_stock = Interval::of(|at| {
        let ratios = totals().filter_map(|own| Some(own.ms(judged, at)? / own.ms("stock", at)?));
        ratios.reduce(f64::max)
    });
    let coverage = |worse: fn(f64, f64) -> f64| {
        let arms = (settings.iter()).flat_map(|s| CALIBRATED.iter().filter_map(|name| s.arm(name)));
        let shares = arms.flat_map(|arm| arm.phase_coverage.iter().copied());
        shares.reduce(worse).map(Interval::exact)
    };
    let failures = settings.iter().filter_map(|s| s.arm(judged)?.failures);
    let checks = [
        (
            "min_speedup",
            expect.min_speedup,
            against_baseline(|own, _| own.speedups[2], f64::min),
            "`warper` to reach the final GMQ of a `fine-tune` that gains",
        ),
        (
            "max_gmq_ratio",
            expect.max_gmq_ratio,
            against_baseline(
                |own, other| Some(own.phase_gmq.last()? / other.phase_gmq.last()?),
                f64::max,
            ),
            "the arms `warper` and `fine-tune`",
        ),
        (
            "max_regret_ratio",
            expect.max_regret_ratio,
            regret_ratio(BASELINE),
            "the arms `warper` and `fine-tune`, and a setting that tells estimators apart",
        ),
        (
            "max_regret_to_static",
            expect.max_regret_to_static,
            regret_ratio(STALE),
            "the arms `warper` and `static`, and a setting that tells estimators apart",
        ),
        (
            "min_static_regret",
            expect.min_static_regret,
            static_regret,
            "the setting `plan` or `joins`, and the arm `static`",
        ),
        (
            "max_worse_settings",
            expect.max_worse_settings,
            worse_settings,
            "a setting, and the arms `warper`, `static` and `fine-tune`",
        ),
        (
            "min_coverage",
            expect.min_coverage,
            coverage(f64::min),
            "the arm `warper`, `hybrid` or `feedback`",
        ),
        (
            "max_coverage",
            expect.max_coverage,
            coverage(f64::max),
            "the arm `warper`, `hybrid` or `feedback`",
        ),
        (
            "max_latency_to_stock",
            expect.max_latency_to_stock,
            latency_to_stock,
            "a setting, the arm `stock`, and `warper` or `hybrid`",
        ),
        (
            "max_failures",
            expect.max_failures,
            (failures.sum1::<usize>()).map(|n| Interval::exact(n as f64)),
            "a setting, and the arm `warper` or `hybrid`",
        ),
    ];
    let check = |(key, bound, found, needs): (_, Option<f64>, _, _)| {
        Some(Check::new(key, bound?, found, needs))
    };
    checks.into_iter().filter_map(check).collect()
}
