//! What a simulation found, and the forms in which it is written.
//!
//! | Files | Job |
//! | --- | --- |
//! | `rows`, `summary` | The figures of each step, and of each arm and setting |
//! | `regret`, `interval`, `speedup`, `losses` | How arms are compared |
//! | `view` | Describes the drifts themselves |
//! | `check` | Judges a scenario's expectations |
//! | `opening`, `verdict`, `tables` | The report's text |
//! | `html`, `chart`, `axis`, `output` | The page, its charts, and the files |

mod axis;
mod chart;
mod check;
mod html;
mod interval;
mod losses;
mod opening;
mod output;
mod regret;
mod rows;
mod speedup;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod verdict;
mod view;

use itertools::Itertools;
use serde::Serialize;

pub use check::{Check, Outcome};
pub use interval::Interval;
pub use losses::{Loss, TimedPlan};
pub use regret::{Regret, Saving};
pub use rows::Row;
pub use summary::{ArmSummary, CurvePoint, SettingSummary};
pub use view::{PhaseSummary, QueryCloud};

use crate::quantile::quantile;
use crate::recording::Recording;
use crate::replay::Score;
use crate::scenario::Scenario;

/// The results of an experiment. Its `Display` is the short summary.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The scenario's name.
    pub name: String,
    /// One for each cell of the sweep.
    pub runs: Vec<Run>,
}

/// The results of one cell.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// The swept keys and their values. Empty without a sweep.
    pub cell: String,
    /// Whether adapting paid, and then a sentence for each setting.
    pub verdict: Vec<String>,
    /// What the data is, and whether it was generated.
    pub data: String,
    /// Each statement of the user's that no arm ran, with the reason.
    pub left_out: Vec<String>,
    /// The paper's delta-m: the GMQ at the first drift, less that of a model trained for it.
    pub delta_m: Option<f64>,
    /// The timeline.
    pub phases: Vec<PhaseSummary>,
    /// The results in each setting.
    pub settings: Vec<SettingSummary>,
    /// The scenario's expectations, met or not.
    pub checks: Vec<Check>,
    /// Training, new, generated and picked queries on their two principal components.
    pub clouds: Vec<QueryCloud>,
    /// The rows of `steps.csv`.
    #[serde(skip)]
    pub rows: Vec<Row>,
    scenario: Scenario,
}

/// The results on one data set.
#[derive(Default)]
pub(crate) struct Findings {
    left_out: Vec<String>,
    delta_m: Option<f64>,
    phases: Vec<PhaseSummary>,
    clouds: Vec<QueryCloud>,
    settings: Vec<SettingSummary>,
    rows: Vec<Row>,
}

impl Findings {
    pub fn new(cell: &str, recording: &Recording) -> Self {
        let timed = recording.scenario.settings.iter().copied().map(Some);
        let settings: Vec<_> = timed.pad_using(1, |_| None).collect();
        let rows: Vec<_> = settings
            .iter()
            .map(|setting| Row::all(cell, *setting, recording))
            .collect();
        let summaries = settings.iter().zip(&rows);
        let summaries = summaries.map(|(s, rows)| SettingSummary::new(*s, rows, recording));
        let arm = recording
            .arms
            .iter()
            .find(|arm| arm.has_model() && arm.model == recording.scenario.model);
        let drifted = arm.and_then(|arm| recording.replay(recording.scenario.seed, &arm.name));
        let gap = || {
            Some(
                Score::gmq(&drifted?.steps[0].scores)? - Score::gmq(recording.retrained.as_ref()?)?,
            )
        };
        Self {
            left_out: recording.world.data.left_out().to_vec(),
            delta_m: gap(),
            phases: view::phases(recording),
            clouds: view::clouds(recording),
            settings: summaries.collect(),
            rows: rows.concat(),
        }
    }
}

impl Run {
    /// `parts` has the findings on each data set. The drifts are described as on the first.
    pub(crate) fn new(cell: &str, scenario: &Scenario, mut parts: Vec<Findings>) -> Self {
        let mut all = parts.remove(0);
        for part in parts {
            all.settings.extend(part.settings);
            all.rows.extend(part.rows);
        }
        Self {
            cell: cell.into(),
            verdict: verdict::lines(&all.settings),
            data: all.settings[0].data.clone(),
            left_out: all.left_out,
            delta_m: all.delta_m,
            phases: all.phases,
            checks: check::all(&scenario.expect, &all.settings),
            clouds: all.clouds,
            rows: all.rows,
            settings: all.settings,
            scenario: scenario.clone(),
        }
    }

    /// The settings in which more timed queries could settle a check.
    pub(crate) fn unsure_settings(&self) -> Vec<&'static str> {
        check::unsure_settings(&self.scenario.expect, &self.settings)
    }
}

impl Report {
    /// Whether no expectation of any cell is missed. One may be unsure.
    pub fn passed(&self) -> bool {
        self.runs
            .iter()
            .flat_map(|run| &run.checks)
            .all(|check| check.passed)
    }
}

fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values
        .into_iter()
        .fold((0.0, 0.0), |(sum, count), v| (sum + v, count + 1.0));
    (count > 0.0).then_some(sum / count)
}

fn percent(share: f64) -> String {
    // Adding zero turns -0 into 0.
    format!("{}%", (100.0 * share).round() + 0.0)
}
