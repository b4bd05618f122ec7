use itertools::iproduct;
use serde::{Serialize, Serializer};

use super::{Recording, mean};
use crate::replay::Score;
use crate::scenario::{Method, Setting};
use crate::timings::Slot;

/// The setting's name when a scenario times nothing.
pub const UNTIMED: &str = "accuracy";

/// One arm of one seed, at one step, in one setting.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The seed.
    pub seed: u64,
    /// The setting's name.
    pub setting: &'static str,
    /// The arm's name.
    #[serde(serialize_with = "as_text")]
    pub arm: String,
    /// Step 0 is the moment of the first drift, before any adaptation.
    pub step: usize,
    /// The part of the timeline, from 0.
    pub phase: usize,
    /// Real queries so far.
    pub arrivals: usize,
    /// Counts that the arm has computed so far.
    pub labels: usize,
    /// Seconds of CPU that it has spent adapting, counts included.
    pub cpu_s: f64,
    /// The geometric mean q-error on the test queries.
    pub gmq: Option<f64>,
    /// The mean latency of the timed queries that finished, planning included.
    pub latency_ms: Option<f64>,
    /// How many timed queries failed or timed out.
    pub failed: Option<usize>,
    /// The virtual time.
    pub minute: f64,
    /// The share of test queries whose count lay within the estimate's range.
    pub coverage: Option<f64>,
    /// The rows that the timed queries put in hash tables.
    pub rows_built: Option<usize>,
    /// The bytes that they spilled.
    pub bytes_spilled: Option<usize>,
    /// The share of them that got the reference's plan: the oracle's, or else the best that was found.
    pub oracle_plans: Option<f64>,
    /// The drift that each of the arm's models found.
    pub mode: String,
    /// The cell of the sweep.
    #[serde(serialize_with = "as_text")]
    pub cell: String,
    /// The share of test queries that were estimated at under half their count.
    pub under: Option<f64>,
    /// The share that were estimated at over twice their count.
    pub over: Option<f64>,
    /// The timed queries' latency above the reference's, as a share of that.
    pub regret: Option<f64>,
}

/// Keeps a spreadsheet from reading a user's name as a formula.
fn as_text<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        "'"
    } else {
        ""
    };
    serializer.serialize_str(&format!("{guard}{text}"))
}

impl Row {
    pub(super) fn all(cell: &str, setting: Option<Setting>, recording: &Recording) -> Vec<Self> {
        let Recording {
            world, latencies, ..
        } = recording;
        let cases = iproduct!(
            &recording.trials,
            recording.arms.iter().enumerate(),
            world.steps.iter().enumerate()
        );
        let rows = cases.map(|(trial, (index, arm), (step, conditions))| {
            let seed = trial.seed;
            let result = (recording.replay(seed, &arm.name)).map(|own| &own.steps[step]);
            let scores = result.map_or(&[][..], |result| &result.scores);
            let slot = setting.map(|setting| Slot {
                setting,
                seed,
                arm: index,
                step,
            });
            let choices = slot.and_then(|slot| latencies.choices.get(&slot));
            let choices = choices.filter(|choices| !choices.is_empty());
            let timed = || {
                choices
                    .into_iter()
                    .flatten()
                    .map(|choice| (choice, &latencies.plans[choice.plan]))
            };
            let pairs = slot.map_or(Vec::new(), |slot| recording.pairs(slot));
            let [own_ms, reference_ms] =
                [0, 1].map(|side| mean(pairs.iter().map(|pair| recording.latency_ms(pair[side]))));
            Self {
                seed,
                setting: setting.map_or(UNTIMED, Setting::name),
                arm: arm.name.clone(),
                step,
                phase: conditions.phase,
                arrivals: conditions.arrivals,
                labels: result.map_or(0, |result| result.labels),
                cpu_s: result.map_or(0.0, |result| result.cpu_seconds),
                gmq: Score::gmq(scores).or((arm.method == Method::Oracle).then_some(1.0)),
                latency_ms: mean(
                    timed().filter_map(|(choice, plan)| Some(choice.planning_ms + plan.ms()?)),
                ),
                failed: choices.map(|_| timed().filter(|(_, plan)| plan.failure.is_some()).count()),
                minute: conditions.minute,
                coverage: Score::mean(scores, |score| score.covered as f64),
                rows_built: choices.map(|_| timed().map(|(_, plan)| plan.rows_built).sum()),
                bytes_spilled: choices.map(|_| timed().map(|(_, plan)| plan.bytes_spilled).sum()),
                oracle_plans: mean(
                    (pairs.iter()).map(|[own, best]| f64::from(own.plan == best.plan)),
                ),
                mode: result.map_or(String::new(), |result| result.modes.clone()),
                cell: cell.into(),
                under: Score::mean(scores, |score| score.under as f64),
                over: Score::mean(scores, |score| score.over as f64),
                regret: own_ms.zip(reference_ms).map(|(own, best)| own / best - 1.0),
            }
        });
        rows.collect()
    }
}
