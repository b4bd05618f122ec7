use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::regret::Totals;
use super::speedup::{SHARES, speedup};
use super::{Loss, Recording, Regret, Row, Saving, losses, mean, quantile};
use crate::scenario::{BASELINE, FROZEN, Method, STALE, Setting, WARPER};

/// How many of an arm's most frequent plans are listed. Arbitrary.
const LISTED_PLANS: usize = 4;

/// The results in one setting.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SettingSummary {
    /// The setting's name.
    pub name: &'static str,
    /// What its data is, and whether that was generated.
    pub data: String,
    /// The model that its arms start from.
    pub model: String,
    /// The control arms (constant estimates) that have no material regret. If there are any, this
    /// setting cannot tell estimators apart.
    pub controls_near_oracle: Vec<String>,
    /// Whether this setting counts towards the bounds on regret. It does if both controls have
    /// material regret, or if they did not run and an arm's estimates drive every decision.
    pub counts_regret: bool,
    /// The paper's Table 9: the most that any model's plan slowed a query, against true counts.
    pub latency_gap: Option<f64>,
    /// The distinct queries that were timed. One that was timed on two versions of the data is two.
    pub timed_queries: usize,
    /// How many timed queries have no true counts, so that their regret is against the best plan
    /// that any arm found.
    pub against_best_found: usize,
    /// The arms, in the scenario's order.
    pub arms: Vec<ArmSummary>,
    #[serde(skip)]
    pub(super) totals: Totals,
}

/// One arm's results in one setting. Figures are medians over the seeds unless they say otherwise.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ArmSummary {
    /// The arm's name.
    pub name: String,
    /// Where its estimates come from.
    pub about: String,
    /// Whether it updates its model.
    pub adapts: bool,
    /// The GMQ at the end of each phase.
    pub phase_gmq: Vec<f64>,
    /// The share of counts within its ranges at the end of each phase.
    pub phase_coverage: Vec<f64>,
    /// The paper's speed-up (delta) over the first phase, at 0.5, 0.8 and 1 of fine-tuning's gain.
    /// `None` where the arm's curve does not get that far.
    pub speedups: [Option<f64>; 3],
    /// The mean latency of the queries that finished, from step 1.
    pub latency_ms: Option<f64>,
    /// Its latency above the oracle's.
    pub regret: Option<Regret>,
    /// What it saved against the arm `static`, or else `frozen`, if it adapts.
    pub against_static: Option<Saving>,
    /// What it saved against the arm `fine-tune`, if it adapts.
    pub against_fine_tune: Option<Saving>,
    /// The queries on which it lost most, if it has a model.
    pub losses: Vec<Loss>,
    /// Failed queries, over all steps and seeds.
    pub failures: Option<usize>,
    /// The mean share of timed queries that got the oracle's plan, from step 1.
    pub oracle_plans: Option<f64>,
    /// Its most frequent plans, with their shares.
    pub plans: Vec<(String, f64)>,
    /// The mean share of counts within its 5% to 95% ranges, from step 1.
    pub coverage: Option<f64>,
    /// The counts that it computed.
    pub labels: f64,
    /// The seconds of CPU that it spent adapting.
    pub cpu_s: f64,
    /// Each step.
    pub curve: Vec<CurvePoint>,
}

/// An arm at one step. Each triple is the lower quartile, median and upper quartile of the seeds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CurvePoint {
    /// The virtual time.
    pub minute: f64,
    /// The part of the timeline.
    pub phase: usize,
    /// Real queries so far.
    pub arrivals: usize,
    /// The geometric mean q-error.
    pub gmq: Option<[f64; 3]>,
    /// The share of counts within the ranges.
    pub coverage: Option<[f64; 3]>,
    /// The mean latency, where no query failed.
    pub latency_ms: Option<[f64; 3]>,
    /// The mean latency divided by the reference's, with a failure counted as the time-out.
    pub slowdown: Option<[f64; 3]>,
}

impl SettingSummary {
    pub(super) fn new(setting: Option<Setting>, rows: &[Row], recording: &Recording) -> Self {
        let totals = setting.map_or_else(Totals::default, |own| Totals::new(own, recording));
        let arms = 0..recording.arms.len();
        let mut arms: Vec<_> = arms
            .map(|arm| ArmSummary::new(setting, arm, &totals, rows, recording))
            .collect();
        for (at, arm) in recording.arms.iter().enumerate() {
            if let Some(baseline) = arms.iter().find(|other| other.name == arm.baseline())
                && arm.adapts()
            {
                let (baseline, own) = (baseline.first_phase(), arms[at].first_phase());
                arms[at].speedups = SHARES.map(|share| speedup(&baseline, &own, share));
            }
        }
        let modelled = arms
            .iter()
            .zip(&recording.arms)
            .filter(|(_, arm)| arm.is_replayed());
        let gaps = modelled.filter_map(|(summary, _)| Some(summary.regret.as_ref()?.worst_ratio));
        let controls = (arms.iter().zip(&recording.arms))
            .filter(|(_, arm)| matches!(arm.method, Method::Constant(_)));
        let judged = Vec::from_iter(controls.clone().filter_map(|(own, _)| own.regret.as_ref()));
        let counts_regret = match judged[..] {
            [] | [_] => drives_all(rows[0].setting),
            _ => judged.iter().all(|regret| regret.material),
        };
        let near = controls.filter(|(own, _)| own.regret.as_ref().is_some_and(|r| !r.material));
        let pairs = (setting.into_iter()).flat_map(|setting| recording.pairs_from(1, setting, 0));
        let timed = pairs.flat_map(|(_, pairs)| pairs).map(|[own, _]| own.query);
        let timed = timed.unique().collect_vec();
        let lacks_counts = |query: &&usize| {
            recording.oracle().is_none() || !recording.latencies.queries[**query].is_counted
        };
        Self {
            name: rows[0].setting,
            data: recording.world.data.provenance(),
            model: recording.scenario.model.clone(),
            controls_near_oracle: near.map(|(own, _)| own.name.clone()).collect(),
            counts_regret,
            latency_gap: gaps.reduce(f64::max),
            timed_queries: timed.len(),
            against_best_found: timed.iter().filter(lacks_counts).count(),
            arms,
            totals,
        }
    }

    /// Whether an arm's estimates drive every decision in it.
    pub(super) fn drives_all(&self) -> bool {
        drives_all(self.name)
    }

    /// The arm that the verdict is about, if any adapts.
    pub(super) fn judged(&self) -> Option<&ArmSummary> {
        let usual = [WARPER, "hybrid"].map(|name| self.arm(name));
        let mut arms = usual.into_iter().flatten().chain(self.arms.iter().rev());
        arms.find(|arm| arm.adapts)
    }

    /// The arm named `name`.
    pub fn arm(&self, name: &str) -> Option<&ArmSummary> {
        self.arms.iter().find(|arm| arm.name == name)
    }
}

fn drives_all(setting: &str) -> bool {
    [Setting::Plan, Setting::Joins]
        .map(Setting::name)
        .contains(&setting)
}

impl ArmSummary {
    fn new(
        setting: Option<Setting>,
        index: usize,
        totals: &Totals,
        rows: &[Row],
        recording: &Recording,
    ) -> Self {
        let arm = &recording.arms[index];
        let rows: Vec<_> = rows
            .iter()
            .filter(|row| row.arm == arm.name)
            .sorted_by_key(|row| row.step)
            .collect();
        let steps: Vec<_> = rows.chunk_by(|a, b| a.step == b.step).collect();
        let curve: Vec<_> = steps.iter().map(|seeds| CurvePoint::new(seeds)).collect();
        let at_end =
            |of: fn(&Row) -> f64| quantile(steps[steps.len() - 1].iter().map(|row| of(row)), 0.5);
        let adapted = || rows.iter().filter(|row| row.step > 0);

        let latencies = &recording.latencies;
        let own = latencies
            .choices
            .iter()
            .filter(|(slot, _)| Some(slot.setting) == setting && slot.arm == index);
        let chosen = own
            .flat_map(|(_, choices)| choices)
            .map(|c| &latencies.plans[c.plan].description)
            .counts();
        let total = chosen.values().sum::<usize>() as f64;
        let frequent = chosen
            .into_iter()
            .sorted_by_key(|(plan, count)| (Reverse(*count), *plan));
        let at_phase_ends = |of: fn(&CurvePoint) -> Option<[f64; 3]>| {
            let phases = curve.chunk_by(|a, b| a.phase == b.phase);
            phases
                .filter_map(|phase| Some(of(phase.last()?)?[1]))
                .collect()
        };
        let adapts = arm.adapts();
        let against = |other| {
            if adapts {
                Saving::new(totals, &arm.name, other, steps.len() - 1)
            } else {
                None
            }
        };
        Self {
            name: arm.name.clone(),
            about: arm.about.clone(),
            adapts,
            phase_gmq: at_phase_ends(|point| point.gmq),
            phase_coverage: at_phase_ends(|point| point.coverage),
            speedups: [None; 3],
            latency_ms: mean(adapted().filter_map(|row| row.latency_ms)),
            regret: setting
                .and_then(|setting| Regret::new((setting, index), totals, &rows, recording)),
            against_static: against(STALE).or_else(|| against(FROZEN)),
            against_fine_tune: against(BASELINE),
            losses: match setting {
                Some(setting) if arm.is_replayed() => losses::largest(setting, index, recording),
                _ => Vec::new(),
            },
            failures: rows.iter().filter_map(|row| row.failed).sum1(),
            oracle_plans: mean(adapted().filter_map(|row| row.oracle_plans)),
            plans: frequent
                .take(LISTED_PLANS)
                .map(|(plan, n)| (plan.clone(), n as f64 / total))
                .collect(),
            coverage: mean(adapted().filter_map(|row| row.coverage)),
            labels: at_end(|row| row.labels as f64).unwrap_or(0.0),
            cpu_s: at_end(|row| row.cpu_s).unwrap_or(0.0),
            curve,
        }
    }

    fn first_phase(&self) -> Vec<(f64, f64)> {
        let points = self.curve.iter().take_while(|point| point.phase == 0);
        points
            .filter_map(|point| Some((point.arrivals as f64, point.gmq?[1])))
            .collect()
    }
}

impl CurvePoint {
    fn new(seeds: &[&Row]) -> Self {
        let quartiles = |of: fn(&Row) -> Option<f64>| {
            let at = |share| quantile(seeds.iter().filter_map(|row| of(row)), share);
            Some([at(0.25)?, at(0.5)?, at(0.75)?])
        };
        Self {
            minute: seeds[0].minute,
            phase: seeds[0].phase,
            arrivals: seeds[0].arrivals,
            gmq: quartiles(|row| row.gmq),
            coverage: quartiles(|row| row.coverage),
            latency_ms: quartiles(|row| {
                if row.failed == Some(0) {
                    row.latency_ms
                } else {
                    None
                }
            }),
            slowdown: quartiles(|row| Some(1.0 + row.regret?)),
        }
    }
}
