//! Real latency: every arm's estimates go through Warper's planner, and DataFusion runs the plans.
//!
//! Arms mostly choose the same plans, and differ by less than timing noise would blur. So each
//! distinct plan is timed once for all of them, and each arm adds its own time spent planning.

mod engine;
mod oracle;
mod outline;
mod stopwatch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use tokio::runtime::Handle;
use warper_core::{Estimator, fingerprint};

use engine::{Engine, Planner, Statement};
use oracle::{Constant, Oracle};
pub use stopwatch::Measured;

use crate::replay::Replay;
use crate::scenario::{Arm, Method, Scenario, Setting, Timing};
use crate::trial::Trial;
use crate::workload::Case;
use crate::world::{Step, World};
use crate::{Progress, Result};

/// One arm of one seed, at one step, in one setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub setting: Setting,
    pub seed: u64,
    pub arm: usize,
    pub step: usize,
}

/// What an arm made of one timed query.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// A position in [`Latencies::queries`].
    pub query: usize,
    /// A position in [`Latencies::plans`].
    pub plan: usize,
    pub planning_ms: f64,
}

#[derive(Default)]
pub struct Latencies {
    /// The SQL of each timed query.
    pub queries: Vec<String>,
    pub plans: Vec<Measured>,
    /// The choice for each of a step's timed queries.
    pub choices: HashMap<Slot, Vec<Choice>>,
}

/// The arms whose plans are timed.
pub struct Replayed<'a> {
    pub scenario: &'a Scenario,
    pub world: &'a World,
    pub arms: &'a [Arm],
    pub trials: &'a [Trial],
    /// By seed and name, each arm that has a model.
    pub replays: &'a BTreeMap<(u64, &'a str), Replay>,
}

pub fn measure(
    replayed: &Replayed<'_>,
    runtime: &Handle,
    progress: &dyn Progress,
) -> Result<Latencies> {
    let mut latencies = Latencies::default();
    let Replayed {
        scenario, world, ..
    } = replayed;
    let (on_disk, in_memory): (Vec<_>, _) = scenario
        .settings
        .iter()
        .partition(|s| **s == Setting::Spill);
    for version in world.steps.iter().map(|step| step.version).dedup() {
        let data = &world.versions[version];
        let oracle: Arc<dyn Estimator> = Arc::new(Oracle::new(Arc::clone(&data.annotator)));
        for settings in [&on_disk, &in_memory]
            .into_iter()
            .filter(|s: &&Vec<Setting>| !s.is_empty())
        {
            let names = settings.iter().map(|setting| setting.name()).join(" and ");
            progress.begin(&format!("loading for {names}"), 1);
            let engine = Engine::new(&data.tables, settings[0], &scenario.timing, runtime)?;
            let mut schedule = TimingSchedule::new(replayed, version, settings, &engine, &oracle);
            let warm_up = engine.planner(Setting::Joins, Some(Arc::clone(&oracle)), &oracle);
            schedule.time(
                replayed,
                (&engine, &warm_up),
                &mut latencies,
                (progress, &names),
            )?;
        }
    }
    Ok(latencies)
}

/// A step's timed queries.
fn timed_cases(step: &Step, timing: &Timing) -> Vec<Case> {
    let suits = |test: &&Arc<crate::world::Test>| {
        let mut joins = test
            .parts
            .iter()
            .flatten()
            .filter(|part| part.query.relations.len() > 1);
        test.case.query.relations.len() >= timing.min_tables
            && joins.all(|part| (timing.min_rows..=timing.max_rows).contains(&part.rows))
    };
    let tests = step.tests.iter().filter(suits).take(timing.queries);
    tests.map(|test| test.case.clone()).collect()
}

/// Who must plan what on one engine, with no pair of planner and query twice.
#[derive(Default)]
struct TimingSchedule {
    planners: Vec<Planner>,
    /// For each query, the planners that are asked for it.
    cases: Vec<(Case, Vec<usize>)>,
    /// For each slot, its planner and its queries.
    slots: Vec<(Slot, usize, Vec<usize>)>,
}

impl TimingSchedule {
    fn new(
        replayed: &Replayed<'_>,
        version: usize,
        settings: &[Setting],
        engine: &Engine,
        oracle: &Arc<dyn Estimator>,
    ) -> Self {
        let mut schedule = Self::default();
        let (mut planners, mut cases) = (HashMap::new(), HashMap::new());
        let mut controls = HashMap::<_, Arc<dyn Estimator>>::new();
        let steps = replayed
            .world
            .steps
            .iter()
            .enumerate()
            .filter(|(_, s)| s.version == version);
        for ((step, conditions), &setting) in steps.cartesian_product(settings) {
            let number = |case: Case| {
                *cases.entry(fingerprint(&case)).or_insert_with(|| {
                    schedule.cases.push((case, Vec::new()));
                    schedule.cases.len() - 1
                })
            };
            let timed = timed_cases(conditions, &replayed.scenario.timing);
            let timed: Vec<_> = timed.into_iter().map(number).collect();
            for (trial, (index, arm)) in replayed
                .trials
                .iter()
                .cartesian_product(replayed.arms.iter().enumerate())
            {
                let estimator = match arm.method {
                    Method::Stock => None,
                    Method::Oracle => Some(Arc::clone(oracle)),
                    Method::Constant(rows) => {
                        let control = controls.entry(index);
                        Some(control.or_insert_with(|| Arc::new(Constant(rows))).clone())
                    }
                    _ => Some(
                        replayed.replays[&(trial.seed, arm.name.as_str())].snapshots[step]
                            .published
                            .clone() as _,
                    ),
                };
                let identity = estimator.as_ref().map(|e| Arc::as_ptr(e).cast::<()>());
                let planner = *planners.entry((setting, identity)).or_insert_with(|| {
                    schedule
                        .planners
                        .push(engine.planner(setting, estimator, oracle));
                    schedule.planners.len() - 1
                });
                timed
                    .iter()
                    .for_each(|case| schedule.cases[*case].1.push(planner));
                let slot = Slot {
                    setting,
                    seed: trial.seed,
                    arm: index,
                    step,
                };
                schedule.slots.push((slot, planner, timed.clone()));
            }
        }
        schedule
    }

    fn time(
        &mut self,
        replayed: &Replayed<'_>,
        (engine, warm_up): (&Engine, &Planner),
        latencies: &mut Latencies,
        (progress, names): (&dyn Progress, &str),
    ) -> Result<()> {
        progress.begin(&format!("planning {names}"), self.cases.len());
        let statements = self
            .cases
            .par_iter()
            .map(|(case, _)| engine.statement(case, &replayed.world.data.select_list(&case.query)));
        let statements = statements.collect::<Result<Vec<_>>>()?;
        engine.prepare(&statements)?;
        let plan = |(statement, (_, asked)): (Statement, &(Case, Vec<usize>))| {
            let logical = &statement.logical;
            // Nobody is charged for the oracle's counts, or for reading a file's footer.
            engine.physical(warm_up, logical)?;
            let mut by_plan = HashMap::<_, Vec<_>>::new();
            for planner in asked.iter().copied().unique() {
                let (choices, ms) = engine.choose(&self.planners[planner], logical)?;
                by_plan
                    .entry(choices)
                    .or_default()
                    .push((planner, statement.planning_ms + ms));
            }
            progress.advance();
            Ok((statement, by_plan))
        };
        let planned = statements
            .into_par_iter()
            .zip(&self.cases)
            .map(plan)
            .collect::<Result<Vec<_>>>()?;

        progress.begin(&format!("timing {names}"), self.cases.len());
        let mut choices = HashMap::new();
        for (case, (statement, by_plan)) in planned.into_iter().enumerate() {
            let query = latencies.queries.len();
            latencies.queries.push(statement.sql);
            let asked = self.cases[case].1.iter().counts();
            let mut candidates = Vec::new();
            for ((joins, _), planners) in by_plan
                .into_iter()
                .sorted_by_key(|(_, planners)| planners[0].0)
            {
                let plan = latencies.plans.len() + candidates.len();
                choices.extend(planners.iter().map(|&(p, planning_ms)| {
                    (
                        (p, case),
                        Choice {
                            query,
                            plan,
                            planning_ms,
                        },
                    )
                }));
                candidates.push(stopwatch::CandidatePlan {
                    description: joins.iter().join("; "),
                    planner: &self.planners[planners[0].0],
                    uses: planners.iter().map(|(planner, _)| asked[planner]).sum(),
                    only_stock: planners.iter().all(|(p, _)| self.planners[*p].is_stock),
                });
            }
            latencies.plans.extend(stopwatch::race(
                engine,
                &statement.logical,
                candidates,
                replayed.scenario,
            )?);
            progress.advance();
        }
        for (slot, planner, cases) in self.slots.drain(..) {
            let chosen = cases.into_iter().map(|case| choices[&(planner, case)]);
            latencies.choices.insert(slot, chosen.collect());
        }
        Ok(())
    }
}
