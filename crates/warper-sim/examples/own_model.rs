//! Adds a model of one's own, nearest neighbours, and lets Warper adapt it in a scenario.

use std::sync::Arc;

use warper_core::{
    Estimate, Estimator, Featurizer, LearnError, Learner, Lesson, Query, Source, log_rows,
};
use warper_sim::{Experiment, SimError, Simulator};

#[derive(Clone)]
struct NearestNeighbour {
    featurizer: Arc<dyn Featurizer>,
    /// Each known query's features and log count.
    known: Vec<(Vec<f32>, f32)>,
}

impl Estimator for NearestNeighbour {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let own = self.featurizer.features(query);
        let distance = |other: &[f32]| own.iter().zip(other).map(|(a, b)| (a - b).abs()).sum();
        let known = self.known.iter().map(|(row, log)| (distance(row), *log));
        let (_, log) = known.min_by(|a, b| f32::total_cmp(&a.0, &b.0))?;
        Some(Estimate::point(log.exp().into(), Source::Model))
    }
}

impl Learner for NearestNeighbour {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let examples = lesson.examples.iter().chain(lesson.history);
        let rows = examples.map(|e| (self.featurizer.features(&e.query), log_rows(e.rows)));
        self.known = rows.collect();
        Ok(())
    }
}

fn main() -> Result<(), SimError> {
    let scenario = "{data: {kind: poker, scale: 0.1}, model: nearest, seeds: 1}";
    let experiment = Experiment::parse("own-model.yaml", scenario, &[])?;
    let simulator = Simulator::default().with_model("nearest", |setup| NearestNeighbour {
        featurizer: Arc::clone(&setup.scope.featurizer),
        known: Vec::new(),
    });
    print!("{}", simulator.run(&experiment)?);
    Ok(())
}
