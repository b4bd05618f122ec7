//! What all arms of one seed share: the training set, the starting models and the arrivals.

use std::collections::BTreeMap;

use rand::RngExt;
use warper_core::{Example, Learner, Lesson, Random, fingerprint};

use crate::models::{AnyModel, ModelSetup, Models};
use crate::scenario::Scenario;
use crate::workload::Case;
use crate::world::{DRAWS_PER_QUERY, World, random};
use crate::{Result, SimError};

/// One training query in this many is held out, to stop on and to measure the usual error.
const HOLD_OUT_EVERY: usize = 20;

/// A model that is `adapted_to` a workload is trained on it with the usual numbers of queries and
/// steps divided by this.
const ADAPTED_DIVISOR: usize = 4;

/// The best of 0.001, 0.003 and 0.01 for training from scratch.
const LEARNING_RATE: f32 = 3e-3;

/// Counted queries for one scope's model.
#[derive(Clone, Default)]
pub struct TrainingSet {
    pub examples: Vec<Example>,
    pub held_out: Vec<Example>,
}

pub struct Trial {
    pub seed: u64,
    /// For each scope, all examples that its starting model was trained on, and the latest held-out
    /// queries.
    pub training_sets: Vec<TrainingSet>,
    /// By name, the starting model of each scope.
    pub models: BTreeMap<String, Vec<AnyModel>>,
    /// For each step and scope, the queries that arrive.
    pub arrivals: Vec<Vec<Vec<Example>>>,
    /// For each step, the same queries whole, as an app runs them.
    pub cases: Vec<Vec<Case>>,
}

impl Trial {
    pub fn new(
        scenario: &Scenario,
        world: &World,
        models: &Models,
        names: &[&str],
        seed: u64,
    ) -> Result<Self> {
        let mut stages = Vec::new();
        if !names.is_empty() {
            for (stream, divisor) in world.training_streams.iter().zip([1, ADAPTED_DIVISOR]) {
                stages.push(training_sets(scenario, world, (*stream, 0), divisor, seed)?);
            }
        }
        let mut trial = Self {
            seed,
            training_sets: vec![TrainingSet::default(); world.data.scopes().len()],
            models: BTreeMap::new(),
            arrivals: Vec::new(),
            cases: Vec::new(),
        };
        for name in names {
            let trained = train(scenario, world, (models, name), &stages, seed)?;
            trial.models.insert(name.to_string(), trained);
        }
        for (all, set) in stages
            .into_iter()
            .flat_map(|stage| stage.into_iter().enumerate())
        {
            trial.training_sets[all].examples.extend(set.examples);
            trial.training_sets[all].held_out = set.held_out;
        }
        let mut arrived = 0;
        for (index, step) in world.steps.iter().enumerate() {
            let stream =
                |random: &mut Random| step.streams[usize::from(random.random_bool(step.share))];
            let count = step.arrivals - std::mem::replace(&mut arrived, step.arrivals);
            let random = random(("arrivals", seed, index));
            let cases = draw(world, stream, count, random);
            trial.arrivals.push(examples(world, &cases, step.version));
            trial.cases.push(cases);
        }
        Ok(trial)
    }
}

/// A model for each scope, trained only on the first phase's workload and data.
pub fn retrained(scenario: &Scenario, world: &World, models: &Models) -> Result<Vec<AnyModel>> {
    let first = &world.steps[0];
    let stage = training_sets(
        scenario,
        world,
        (first.streams[1], first.version),
        1,
        scenario.seed,
    )?;
    train(
        scenario,
        world,
        (models, &scenario.model),
        &[stage],
        scenario.seed,
    )
}

/// `count` queries that are not test queries.
pub fn draw(
    world: &World,
    stream: impl Fn(&mut Random) -> usize,
    count: usize,
    mut random: Random,
) -> Vec<Case> {
    let one = |_| {
        world.streams[stream(&mut random)]
            .workload
            .draw(&mut random)
    };
    (0..count * DRAWS_PER_QUERY)
        .map(one)
        .filter(|case| !world.is_test(case))
        .take(count)
        .collect()
}

/// For each scope, the counted parts of `cases`.
fn examples(world: &World, cases: &[Case], version: usize) -> Vec<Vec<Example>> {
    let mut by_scope = vec![Vec::new(); world.data.scopes().len()];
    for parts in world.label(cases, version) {
        by_scope.iter_mut().zip(parts).for_each(|(examples, part)| {
            examples.extend(part.filter(|part| !world.is_reserved(&part.query)));
        });
    }
    by_scope
}

fn training_sets(
    scenario: &Scenario,
    world: &World,
    (stream, version): (usize, usize),
    divisor: usize,
    seed: u64,
) -> Result<Vec<TrainingSet>> {
    let count = scenario.workload.train_queries / divisor;
    let cases = draw(world, |_| stream, count, random(("training", seed, stream)));
    let drawn = examples(world, &cases, version);
    let set = |examples: Vec<Example>| {
        // Split by fingerprint, so that a repeated query is never both trained on and held out.
        let is_held_out =
            |e: &Example| (fingerprint(&e.query) as usize).is_multiple_of(HOLD_OUT_EVERY);
        let (held_out, examples): (_, Vec<_>) = examples.into_iter().partition(is_held_out);
        if examples.is_empty() {
            let name = &world.streams[stream].spec.name;
            return Err(SimError::Data(format!(
                "{name} has too few distinct queries to both train and test on"
            )));
        }
        Ok(TrainingSet { examples, held_out })
    };
    drawn.into_iter().map(set).collect()
}

fn train(
    scenario: &Scenario,
    world: &World,
    (models, name): (&Models, &str),
    stages: &[Vec<TrainingSet>],
    seed: u64,
) -> Result<Vec<AnyModel>> {
    let tables = &world.versions[0].tables;
    let one = |(index, scope)| {
        let mut model = models.0[name](ModelSetup {
            scope,
            tables,
            seed,
        })?;
        for (training_sets, divisor) in stages.iter().zip([1, ADAPTED_DIVISOR]) {
            let set: &TrainingSet = &training_sets[index];
            model.update(&Lesson {
                examples: &set.examples,
                history: &[],
                validation: &set.held_out,
                steps: scenario.training_steps / divisor,
                learning_rate: LEARNING_RATE,
                seed,
            })?;
        }
        Ok(model)
    };
    world.data.scopes().iter().enumerate().map(one).collect()
}
