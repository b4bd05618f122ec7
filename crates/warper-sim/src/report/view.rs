//! The drifts themselves: how far each workload is from the last, and what they look like.

use itertools::Itertools;
use serde::Serialize;
use warper_core::{Projection, Query, workload_distance};

use super::Recording;
use crate::scenario::{Shape, WARPER};
use crate::world::random;

/// Queries drawn from each workload to measure delta-js. Fewer would inflate it.
const DISTANCE_QUERIES: usize = 8000;

/// Points in each cloud; more would hide each other.
const CLOUD_POINTS: usize = 250;

/// One part of the timeline.
#[derive(Clone, Debug, Serialize)]
pub struct PhaseSummary {
    /// What drifts.
    pub description: String,
    /// The paper's delta-js between its workload and the one before, if a model sees both.
    pub delta_js: Option<f64>,
    /// The spans of virtual minutes in which its own workload arrives.
    pub drifting: Vec<(f64, f64)>,
    /// The minutes at which the data changes.
    pub data_changes: Vec<f64>,
}

/// Some queries of one kind, on two principal components.
#[derive(Clone, Debug, Serialize)]
pub struct QueryCloud {
    /// `training`, `new`, `generated` or `picked`.
    pub kind: &'static str,
    /// Their coordinates.
    pub points: Vec<(f32, f32)>,
}

pub fn phases(recording: &Recording) -> Vec<PhaseSummary> {
    let Recording {
        world, scenario, ..
    } = recording;
    let scope = &world.data.scopes()[0];
    let features = |stream: usize| -> Vec<_> {
        let mut random = random(("distance", stream));
        let cases = (0..DISTANCE_QUERIES).map(|_| world.streams[stream].workload.draw(&mut random));
        cases
            .filter_map(|case| Some(scope.featurizer.features(&scope.part(&case)?)))
            .collect()
    };
    let period = scenario.arrivals.period_seconds / 60.0;
    let mut start = 0.0;
    let phases = world.steps[1..]
        .chunk_by(|a, b| a.phase == b.phase)
        .zip(&scenario.timeline);
    let summaries = phases.map(|(steps, phase)| {
        let [before, own] = steps[0].streams;
        let name = |stream: usize| {
            let spec = &world.streams[stream].spec;
            let file = std::path::Path::new(&spec.name)
                .file_name()
                .unwrap_or_default()
                .display();
            let tables =
                (!spec.tables.is_empty()).then(|| format!(" on {} tables", spec.tables.len()));
            format!("{file}{}", tables.unwrap_or_default())
        };
        let mut description = format!("{} to {}", name(before), name(own));
        let shape = (phase.shape != Shape::Abrupt).then(|| word(&phase.shape));
        for detail in shape
            .into_iter()
            .chain(phase.changes.iter().map(|c| word(&c.kind)).dedup())
        {
            description += &format!(", {detail}");
        }
        let runs = steps
            .chunk_by(|a, b| (a.share > 0.0) == (b.share > 0.0))
            .filter(|run| run[0].share > 0.0);
        let from = std::mem::replace(&mut start, steps[steps.len() - 1].minute);
        let [before, own] = [before, own].map(features);
        let has_features = |rows: &[Vec<f32>]| rows.first().is_some_and(|row| !row.is_empty());
        PhaseSummary {
            description,
            delta_js: (has_features(&before) && has_features(&own))
                .then(|| workload_distance(&before, &own)),
            drifting: runs
                .map(|run| (run[0].minute - period, run[run.len() - 1].minute))
                .collect(),
            data_changes: phase
                .changes
                .iter()
                .map(|change| from + change.at_minute)
                .collect(),
        }
    });
    summaries.collect()
}

/// A choice as a scenario spells it.
fn word(choice: &impl Serialize) -> String {
    serde_yaml::to_string(choice)
        .unwrap_or_default()
        .trim()
        .into()
}

/// The queries of the first seed's first model in the first phase, projected for a scatter plot.
pub fn clouds(recording: &Recording) -> Vec<QueryCloud> {
    let trial = &recording.trials[0];
    if trial.models.is_empty() {
        return Vec::new();
    }
    let featurizer = &recording.world.data.scopes()[0].featurizer;
    let features = |queries: Vec<&Query>| -> Vec<_> {
        let spread = queries
            .iter()
            .step_by(queries.len().div_ceil(CLOUD_POINTS).max(1));
        spread.map(|query| featurizer.features(query)).collect()
    };
    let steps = trial
        .arrivals
        .iter()
        .zip(&recording.world.steps)
        .filter(|(_, step)| step.phase == 0);
    let warper = recording.replay(trial.seed, WARPER);
    let kinds = [
        (
            "training",
            features(
                trial.training_sets[0]
                    .examples
                    .iter()
                    .map(|e| &e.query)
                    .collect(),
            ),
        ),
        (
            "new",
            features(
                steps
                    .flat_map(|(scopes, _)| &scopes[0])
                    .map(|e| &e.query)
                    .collect(),
            ),
        ),
        (
            "generated",
            features(warper.iter().flat_map(|replay| &replay.generated).collect()),
        ),
        (
            "picked",
            features(warper.iter().flat_map(|replay| &replay.picked).collect()),
        ),
    ];
    let Some(projection) = Projection::fit(kinds.iter().flat_map(|(_, rows)| rows), 2) else {
        return Vec::new();
    };
    let point = |row: &Vec<f32>| projection.project(row).into_iter().collect_tuple();
    let clouds = kinds.iter().map(|(kind, rows)| QueryCloud {
        kind,
        points: rows.iter().filter_map(point).collect(),
    });
    clouds.collect()
}
