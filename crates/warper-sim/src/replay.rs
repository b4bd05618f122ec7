//! One arm's walk through the timeline, on the virtual clock.

use std::sync::Arc;

use cpu_time::ThreadTime;
use itertools::Itertools;
use warper_core::{
    AdaptOptions, Adapter, Annotator, Estimate, Estimator, Generator, GeneratorKind, Origin, Query,
    Subplans, THETA, fingerprint, q_error,
};

use crate::data::Scope;
use crate::models::AnyModel;
use crate::scenario::{Arm, Method, Scenario};
use crate::trial::Trial;
use crate::world::{Step, Version, World};
use crate::{Progress, Result};

/// An arm's published models: one for each scope.
#[derive(Clone)]
pub struct Published(pub Vec<(Scope, Arc<dyn Estimator>)>);

impl Published {
    fn is(&self, other: &Self) -> bool {
        let mut pairs = self.0.iter().zip(&other.0);
        pairs.all(|((_, own), (_, other))| Arc::ptr_eq(own, other))
    }
}

impl Estimator for Published {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let alone = query.relations.iter().exactly_one().ok();
        let serves = |scope: &Scope| {
            scope.table.is_none() || scope.table.as_ref() == alone.map(|r| &r.table)
        };
        self.0
            .iter()
            .find(|(scope, _)| serves(scope))?
            .1
            .estimate(query)
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        match &self.0[..] {
            [(Scope { table: None, .. }, model)] => model.subplans(query),
            _ => Box::new(move |set| self.estimate(&query.restrict(set))),
        }
    }
}

/// How one scope's model did on a step's test queries.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub queries: usize,
    /// The sum of the logarithms of the q-errors.
    pub log_error: f64,
    /// How many counts lay within the estimate's range.
    pub covered: usize,
    /// How many estimates were under half the count, and how many over twice it.
    pub under: usize,
    pub over: usize,
}

impl Score {
    /// The scores of each scope's model. A query that a model declines counts as an estimate of 0.
    pub fn of<'a>(models: impl Iterator<Item = &'a dyn Estimator>, step: &Step) -> Vec<Self> {
        let score = |(scope, model): (usize, &dyn Estimator)| {
            let mut score = Self::default();
            for example in step
                .tests
                .iter()
                .filter_map(|test| test.parts[scope].as_ref())
            {
                let estimate = model.estimate(&example.query).and_then(Estimate::checked);
                score.queries += 1;
                let rows = estimate.map_or(0.0, |e| e.rows);
                let error = q_error(rows, example.rows, THETA);
                score.log_error += error.ln();
                score.under += usize::from(error > 2.0 && rows < example.rows);
                score.over += usize::from(error > 2.0 && rows > example.rows);
                score.covered +=
                    usize::from(estimate.is_some_and(|e| (e.low..=e.high).contains(&example.rows)));
            }
            score
        };
        models.enumerate().map(score).collect()
    }

    /// The GMQ of some scores together.
    pub fn gmq(scores: &[Self]) -> Option<f64> {
        Self::mean(scores, |score| score.log_error).map(f64::exp)
    }

    /// The mean of one of the sums, over the queries of all `scores`.
    pub fn mean(scores: &[Self], of: fn(&Self) -> f64) -> Option<f64> {
        let queries = scores.iter().map(|score| score.queries).sum::<usize>() as f64;
        (queries > 0.0).then(|| scores.iter().map(of).sum::<f64>() / queries)
    }
}

/// An arm at the end of one step. Labels and CPU time are totals so far.
#[derive(Clone)]
pub struct StepResult {
    pub published: Arc<Published>,
    pub scores: Vec<Score>,
    pub modes: String,
    pub labels: usize,
    pub cpu_seconds: f64,
}

#[derive(Default)]
pub struct Replay {
    pub steps: Vec<StepResult>,
    /// The generated queries of the first scope in the first phase: the latest candidates, and all
    /// that were picked.
    pub generated: Vec<Query>,
    pub picked: Vec<Query>,
}

/// Refuses to count test queries, which a generator could hit on by chance.
pub struct TestQueryGuard<'a>(pub &'a World, pub &'a dyn Annotator);

impl Annotator for TestQueryGuard<'_> {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        let counts = self.1.count(queries).into_iter().zip(queries);
        counts
            .map(|(rows, query)| {
                if self.0.is_reserved(query) {
                    None
                } else {
                    rows
                }
            })
            .collect()
    }
}

/// Replays an arm that has a model. CPU time is measured on this thread, so rayon's current pool
/// must have no other thread.
pub fn replay(
    (scenario, world, trial): (&Scenario, &World, &Trial),
    arm: &Arm,
    generator: Option<&Arc<dyn Generator>>,
    progress: &dyn Progress,
) -> Result<Replay> {
    let scopes = world.data.scopes();
    let mut adapters: Vec<_> = (0..scopes.len())
        .map(|s| adapter(world, trial, arm, s))
        .collect();
    if let Some(generator) = generator {
        adapters = adapters
            .into_iter()
            .map(|a| a.with_generator(Arc::clone(generator)))
            .collect();
    }
    let mut replay = Replay::default();
    let (mut version, mut labels, mut cpu_seconds) = (0, 0, 0.0);
    for (index, step) in world.steps.iter().enumerate() {
        let adapts = index > 0 && arm.method != Method::Static;
        let mut modes = Vec::new();
        if adapts {
            let started = ThreadTime::now();
            let changes = &world.versions
                [std::mem::replace(&mut version, step.version) + 1..step.version + 1];
            let annotator = TestQueryGuard(world, &*world.versions[version].annotator);
            for (scope, adapter) in adapters.iter_mut().enumerate() {
                follow_data(adapter, &scopes[scope], changes)?;
                for example in &trial.arrivals[index][scope] {
                    adapter.observe(
                        example.query.clone(),
                        scenario.arrivals.counted.then_some(example.rows),
                    );
                }
                let report = adapter.step(&annotator)?;
                labels += report.labels;
                modes.push(report.mode.to_string());
                if (scope, step.phase) == (0, 0) && !report.generated.is_empty() {
                    let picked = adapter
                        .pool()
                        .records()
                        .filter(|r| r.origin == Origin::Generated);
                    replay.picked = picked
                        .rev()
                        .take(report.generated.len())
                        .map(|r| r.query.clone())
                        .collect();
                    replay.generated = report.generated;
                }
            }
            cpu_seconds += started.elapsed().as_secs_f64();
        }
        let models = adapters
            .iter()
            .map(|adapter| adapter.model() as Arc<dyn Estimator>);
        let now = Published(scopes.iter().cloned().zip(models).collect());
        // Steps that share their models are planned once.
        let published = match replay.steps.last() {
            Some(last) if last.published.is(&now) => Arc::clone(&last.published),
            _ => Arc::new(now),
        };
        replay.steps.push(StepResult {
            scores: Score::of(published.0.iter().map(|(_, model)| &**model), step),
            modes: modes.join(" "),
            published,
            labels,
            cpu_seconds,
        });
        progress.advance();
    }
    Ok(replay)
}

/// Tells `adapter` of new versions of the data, and gives a hybrid model new sketches as an app would.
fn follow_data(adapter: &mut Adapter<AnyModel>, scope: &Scope, versions: &[Version]) -> Result<()> {
    let changed = versions.iter().flat_map(|version| &version.changed);
    let changed: Vec<_> = changed.filter(|(table, _)| scope.covers(table)).collect();
    changed
        .iter()
        .for_each(|(table, share)| adapter.data_changed(table, *share));
    if !changed.is_empty()
        && let Some(latest) = versions.last()
        && let Some([plain, carried]) = adapter.model().inner().resketched(scope, &latest.tables)?
    {
        adapter.rebase(plain, carried);
    }
    Ok(())
}

fn adapter(world: &World, trial: &Trial, arm: &Arm, scope: usize) -> Adapter<AnyModel> {
    let scopes = world.data.scopes();
    let mut options = match &arm.method {
        Method::Adaptive(options) => (**options).clone(),
        _ => AdaptOptions::default(),
    };
    options.seed = fingerprint(&(options.seed, trial.seed, scope));
    // An arrival has a part in each scope, so the scopes share its budget of labels.
    if options.generated_per_arrival > 0.0 {
        options.labels_per_arrival /= scopes.len() as f64;
    }
    let set = &trial.training_sets[scope];
    let model = &trial.models[&arm.model][scope];
    let generator = if options.generators.contains(&GeneratorKind::Recombine) {
        model.generator()
    } else {
        None
    };
    let adapter = Adapter::new(model.clone(), warper_paper::with_gan(options))
        .with_featurizer(Arc::clone(&scopes[scope].featurizer))
        .with_training(set.examples.clone(), &set.held_out);
    generator.into_iter().fold(adapter, Adapter::with_generator)
}
