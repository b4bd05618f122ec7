//! Real latency: every arm's estimates go through Warper's planner, and DataFusion runs the plans.
//!
//! Arms mostly choose the same plans, and differ by less than timing noise would blur. So each
//! distinct plan is timed once for all of them, and each arm adds its own time spent planning.

mod engine;
mod logical;
mod oracle;
mod stopwatch;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use tokio::runtime::Handle;
use warper_core::{Estimator, fingerprint};

use engine::{Engine, Planner};
use oracle::Oracle;
pub use stopwatch::Measured;

use crate::report::Evidence;
use crate::scenario::{Method, Setting, Timing};
use crate::workload::Case;
use crate::world::Step;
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
    /// A position in [`Latencies::plans`].
    pub plan: usize,
    pub planning_ms: f64,
}

#[derive(Default)]
pub struct Latencies {
    pub plans: Vec<Measured>,
    /// The choice for each of a step's timed queries.
    pub choices: HashMap<Slot, Vec<Choice>>,
}

pub fn measure(
    evidence: &Evidence<'_>,
    runtime: &Handle,
    progress: &dyn Progress,
) -> Result<Latencies> {
    let mut latencies = Latencies::default();
    let Evidence {
        scenario, world, ..
    } = evidence;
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
            let mut agenda = Agenda::new(evidence, version, settings, &engine, &oracle);
            let warm_up = engine.planner(Setting::Joins, Some(Arc::clone(&oracle)), &oracle);
            agenda.time(
                evidence,
                (&engine, &warm_up),
                &mut latencies,
                (progress, &names),
            )?;
        }
    }
    Ok(latencies)
}

/// A step's timed queries, as a setting asks them.
fn timed_cases(step: &Step, setting: Setting, timing: &Timing) -> Vec<Case> {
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
    let mut cases: Vec<_> = tests.map(|test| test.case.clone()).collect();
    if setting == Setting::Spill {
        let others = cases
            .iter_mut()
            .flat_map(|case| &mut case.query.relations[1..]);
        others.for_each(|relation| relation.filters.clear());
    }
    cases
}

/// Who must plan what on one engine, with no pair of planner and query twice.
#[derive(Default)]
struct Agenda {
    planners: Vec<Planner>,
    /// For each query, the planners that are asked for it.
    cases: Vec<(Case, Vec<usize>)>,
    /// For each slot, its planner and its queries.
    slots: Vec<(Slot, usize, Vec<usize>)>,
}

impl Agenda {
    fn new(
        evidence: &Evidence<'_>,
        version: usize,
        settings: &[Setting],
        engine: &Engine,
        oracle: &Arc<dyn Estimator>,
    ) -> Self {
        let mut agenda = Self::default();
        let (mut planners, mut cases) = (HashMap::new(), HashMap::new());
        let steps = evidence
            .world
            .steps
            .iter()
            .enumerate()
            .filter(|(_, s)| s.version == version);
        for ((step, conditions), &setting) in steps.cartesian_product(settings) {
            let number = |case: Case| {
                *cases.entry(fingerprint(&case)).or_insert_with(|| {
                    agenda.cases.push((case, Vec::new()));
                    agenda.cases.len() - 1
                })
            };
            let timed = timed_cases(conditions, setting, &evidence.scenario.timing);
            let timed: Vec<_> = timed.into_iter().map(number).collect();
            for (trial, (index, arm)) in evidence
                .trials
                .iter()
                .cartesian_product(evidence.arms.iter().enumerate())
            {
                let estimator = match arm.method {
                    Method::Stock => None,
                    Method::Oracle => Some(Arc::clone(oracle)),
                    _ => Some(
                        evidence.replays[&(trial.seed, arm.name.as_str())].snapshots[step]
                            .published
                            .clone() as _,
                    ),
                };
                let identity = estimator.as_ref().map(|e| Arc::as_ptr(e).cast::<()>());
                let planner = *planners.entry((setting, identity)).or_insert_with(|| {
                    agenda
                        .planners
                        .push(engine.planner(setting, estimator, oracle));
                    agenda.planners.len() - 1
                });
                timed
                    .iter()
                    .for_each(|case| agenda.cases[*case].1.push(planner));
                let slot = Slot {
                    setting,
                    seed: trial.seed,
                    arm: index,
                    step,
                };
                agenda.slots.push((slot, planner, timed.clone()));
            }
        }
        agenda
    }

    fn time(
        &mut self,
        evidence: &Evidence<'_>,
        (engine, warm_up): (&Engine, &Planner),
        latencies: &mut Latencies,
        (progress, names): (&dyn Progress, &str),
    ) -> Result<()> {
        progress.begin(&format!("planning {names}"), self.cases.len());
        let select_list = evidence.world.data.select_list();
        let plan = |(case, asked): &(Case, Vec<usize>)| {
            let (logical, logical_ms) = engine.logical(case, select_list)?;
            // Nobody is charged for the oracle's counts, or for reading a file's footer.
            engine.physical(warm_up, &logical)?;
            let mut by_plan = HashMap::<_, Vec<_>>::new();
            for planner in asked.iter().copied().unique() {
                let (choices, ms) = engine.choose(&self.planners[planner], &logical)?;
                by_plan
                    .entry(choices)
                    .or_default()
                    .push((planner, logical_ms + ms));
            }
            progress.advance();
            Ok((logical, by_plan))
        };
        let planned = self
            .cases
            .par_iter()
            .map(plan)
            .collect::<Result<Vec<_>>>()?;

        progress.begin(&format!("timing {names}"), self.cases.len());
        let mut choices = HashMap::new();
        for (case, (logical, by_plan)) in planned.into_iter().enumerate() {
            let asked = self.cases[case].1.iter().counts();
            let mut rivals = Vec::new();
            for ((joins, _), planners) in by_plan
                .into_iter()
                .sorted_by_key(|(_, planners)| planners[0].0)
            {
                let plan = latencies.plans.len() + rivals.len();
                choices.extend(
                    planners
                        .iter()
                        .map(|&(p, planning_ms)| ((p, case), Choice { plan, planning_ms })),
                );
                rivals.push(stopwatch::Rival {
                    description: joins.iter().join("; "),
                    planner: &self.planners[planners[0].0],
                    uses: planners.iter().map(|(planner, _)| asked[planner]).sum(),
                    only_stock: planners.iter().all(|(p, _)| self.planners[*p].is_stock),
                });
            }
            latencies.plans.extend(stopwatch::race(
                engine,
                &logical,
                rivals,
                evidence.scenario,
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
