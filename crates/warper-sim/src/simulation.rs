use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use tokio::runtime::{Builder, Handle};
use warper_core::{Generator, Learner};

use crate::models::{ModelSetup, Models};
use crate::recording::Recording;
use crate::replay::{Score, replay};
use crate::report::{Findings, Report, Run};
use crate::scenario::{Experiment, Scenario};
use crate::trial::{Trial, retrained};
use crate::world::World;
use crate::{Progress, Result, SimError, app, data, latency};

/// Runs experiments, with any models and generators of your own beside the built-in ones.
pub struct Simulator {
    models: Models,
    generators: BTreeMap<String, Arc<dyn Generator>>,
    progress: Arc<dyn Progress>,
}

impl Default for Simulator {
    fn default() -> Self {
        Self {
            models: Models::default(),
            generators: BTreeMap::new(),
            progress: Arc::new(()),
        }
    }
}

impl Simulator {
    /// Lets scenarios name another model. `make` returns it untrained.
    pub fn with_model<M: Learner + 'static>(
        mut self,
        name: &str,
        make: impl Fn(ModelSetup<'_>) -> M + Send + Sync + 'static,
    ) -> Self {
        self.models.add(name, move |setup| Ok(make(setup)));
        self
    }

    /// Gives the arm named `arm` another generator, beside those that the scenario lists for it.
    pub fn with_generator(mut self, arm: &str, generator: Arc<dyn Generator>) -> Self {
        self.generators.insert(arm.into(), generator);
        self
    }

    /// Reports progress to `progress`.
    pub fn with_progress(mut self, progress: Arc<dyn Progress>) -> Self {
        self.progress = progress;
        self
    }

    /// Replays every cell of `experiment`. It blocks, so it cannot be called from async code.
    pub fn run(&self, experiment: &Experiment) -> Result<Report> {
        for (_, scenario) in &experiment.cells {
            self.check_models(scenario)?;
        }
        let runtime = Builder::new_multi_thread()
            .enable_all()
            .build()
            .map_err(SimError::other)?;
        let cells = experiment.cells.iter();
        let runs = cells.map(|(cell, scenario)| self.run_cell(cell, scenario, runtime.handle()));
        Ok(Report {
            name: experiment.name.clone(),
            runs: runs.collect::<Result<_>>()?,
        })
    }

    fn check_models(&self, scenario: &Scenario) -> Result<()> {
        let arms = scenario.resolve_arms()?;
        let own = arms
            .iter()
            .map(|arm| (format!("adapt.{}.model", arm.name), &arm.model));
        let shared = [
            ("model".into(), &scenario.model),
            ("plan.model".into(), &scenario.plan.model),
        ];
        for (key, model) in shared.into_iter().chain(own) {
            if !self.models.0.contains_key(model) {
                return Err(scenario
                    .source
                    .unknown(&key, ("model", model), self.models.0.keys()));
            }
        }
        Ok(())
    }

    /// Runs one cell. It times further rounds of queries while an expectation is still unsure.
    fn run_cell(&self, cell: &str, scenario: &Scenario, runtime: &Handle) -> Result<Run> {
        let parts = scenario.by_data_set().into_iter();
        let parts = parts.map(|part| self.replay_data_set(cell, part, runtime));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        let (mut settings, mut round) = (scenario.settings.clone(), 0);
        loop {
            for part in &mut parts {
                latency::measure(part, (round, &settings), runtime, &*self.progress)?;
            }
            let findings = parts.iter().map(|part| Findings::new(cell, part));
            let run = Run::new(cell, scenario, findings.collect());
            let unsure = run.unsure_settings();
            settings = scenario.settings.clone();
            settings.retain(|setting| unsure.contains(&setting.name()));
            round += 1;
            if settings.is_empty() || round == scenario.timing.max_rounds {
                return Ok(run);
            }
        }
    }

    fn replay_data_set(&self, cell: &str, own: Scenario, runtime: &Handle) -> Result<Recording> {
        let (scenario, arms) = (&own, own.resolve_arms()?);
        let progress = &*self.progress;
        let begin =
            |stage: &str, total| progress.begin(format!("{stage} {cell}").trim_end(), total);
        begin("preparing the data", 1);
        let data = data::open(scenario, runtime)?;
        (data.left_out().iter()).for_each(|why| progress.warn(&format!("left out {why}")));
        let world = World::new(scenario, data)?;

        begin("training", scenario.seeds);
        let modelled = arms.iter().filter(|arm| arm.has_model());
        let names: Vec<_> = modelled.map(|arm| arm.model.as_str()).unique().collect();
        let seeds: Vec<_> = (scenario.seed..).take(scenario.seeds).collect();
        let trials = on_own_threads(&seeds, |seed| {
            Trial::new(scenario, &world, &self.models, &names, *seed)
                .inspect(|_| progress.advance())
        })?;
        let retrained = scenario
            .measure_gap
            .then(|| retrained(scenario, &world, &self.models))
            .transpose()?;
        let retrained =
            retrained.map(|models| Score::of(models.iter().map(|m| m as _), &world.steps[0]));

        let replayed = arms.iter().filter(|arm| arm.is_replayed());
        let jobs: Vec<_> = trials.iter().cartesian_product(replayed).collect();
        begin("adapting", jobs.len() * world.steps.len());
        let replays = on_own_threads(&jobs, |(trial, arm)| {
            let shared = (scenario, &world, *trial);
            if arm.method.is_app() {
                runtime.block_on(app::replay(shared, &arm.method, progress))
            } else {
                replay(shared, arm, self.generators.get(&arm.name), progress)
            }
        })?;
        let keys = jobs
            .iter()
            .map(|(trial, arm)| (trial.seed, arm.name.clone()));
        Ok(Recording {
            replays: keys.zip(replays).collect(),
            scenario: own,
            world,
            arms,
            trials,
            retrained,
            latencies: Default::default(),
        })
    }
}

/// Runs each job on one thread, with as many jobs at a time as there are cores. A job's own
/// parallel work stays on its thread, so that the thread's CPU time is the job's.
fn on_own_threads<J: Sync, T: Send>(
    jobs: &[J],
    work: impl Fn(&J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let worker = || -> Result<Vec<(usize, T)>> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(1)
            .build()
            .map_err(SimError::other)?;
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let own = claimed.take_while(|index| *index < jobs.len());
        own.map(|index| Ok((index, pool.install(|| work(&jobs[index]))?)))
            .collect()
    };
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..rayon::current_num_threads())
            .map(|_| scope.spawn(worker))
            .collect();
        let results = workers.into_iter().map(|w| {
            w.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        results.flatten_ok().collect::<Result<_>>()
    })?;
    done.sort_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
