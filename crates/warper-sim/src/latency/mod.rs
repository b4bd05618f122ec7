//! Real latency: every arm's estimates go through Warper's planner, and DataFusion runs the plans.
//!
//! Arms mostly choose the same plans, and their differences are smaller than the noise of timing.
//! So each distinct plan is timed once for all of them, and each arm adds its own time spent
//! planning.
//!
//! `engine` plans the queries, `oracle` supplies true counts, `stopwatch` times the plans, and
//! `outline` describes them.

mod engine;
mod oracle;
mod outline;
mod stopwatch;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use tokio::runtime::Handle;
use warper_core::{Estimator, fingerprint};

use engine::{Engine, Planner, Statement};
use oracle::{Constant, Oracle};

use crate::recording::Recording;
use crate::scenario::{Method, Scenario, Setting};
use crate::timings::{Choice, Latencies, Slot, TimedQuery};
use crate::world::{Step, Test};
use crate::{Progress, Result};

/// Times the test queries whose turn is `round`, in those of `settings` that the data set has.
pub fn measure(
    recording: &mut Recording,
    (round, settings): (usize, &[Setting]),
    runtime: &Handle,
    progress: &dyn Progress,
) -> Result<()> {
    let mut latencies = std::mem::take(&mut recording.latencies);
    let Recording {
        scenario, world, ..
    } = &*recording;
    let (on_disk, in_memory): (Vec<_>, _) = (scenario.settings.iter())
        .filter(|setting| settings.contains(setting))
        .partition(|s| **s == Setting::Spill);
    for version in world.steps.iter().map(|step| step.version).dedup() {
        let data = &world.versions[version];
        let oracle: Arc<dyn Estimator> = Arc::new(Oracle::new(Arc::clone(&data.annotator)));
        for settings in [&on_disk, &in_memory]
            .into_iter()
            .filter(|s: &&Vec<Setting>| !s.is_empty())
        {
            let mut names = settings.iter().map(|setting| setting.name()).join(" and ");
            if round > 0 {
                names += " again, since a check is unsure";
            }
            progress.begin(&format!("loading for {names}"), 1);
            let engine = Engine::new(&data.tables, settings[0], &scenario.timing, runtime)?;
            let mut schedule =
                TimingSchedule::new(recording, (version, round), settings, &engine, &oracle);
            let warm_up = engine.planner(Setting::Joins, Some(Arc::clone(&oracle)), &oracle);
            schedule.time(
                recording,
                (&engine, &warm_up),
                &mut latencies,
                (progress, &names),
            )?;
        }
    }
    recording.latencies = latencies;
    Ok(())
}

/// A step's test queries that one `round` times.
fn timed_tests<'a>(
    step: &'a Step,
    scenario: &'a Scenario,
    round: usize,
) -> impl Iterator<Item = &'a Arc<Test>> {
    let timing = &scenario.timing;
    let suits = |test: &&Arc<Test>| {
        let mut joins = test
            .parts
            .iter()
            .flatten()
            .filter(|part| part.query.relations.len() > 1);
        (test.case.query.iter()).all(|query| query.relations.len() >= timing.min_tables)
            && joins.all(|part| (timing.min_rows..=timing.max_rows).contains(&part.rows))
    };
    let count = scenario.timed_queries();
    let suitable = step.tests.iter().filter(suits);
    suitable.skip(round * count).take(count)
}

/// Which planner must plan which query on one engine. No planner plans the same query twice.
#[derive(Default)]
struct TimingSchedule {
    planners: Vec<Planner>,
    /// For each query, the planners that are asked for it.
    cases: Vec<(Arc<Test>, Vec<usize>)>,
    /// For each slot, its planner and its queries.
    slots: Vec<(Slot, usize, Vec<usize>)>,
}

impl TimingSchedule {
    fn new(
        recording: &Recording,
        (version, round): (usize, usize),
        settings: &[Setting],
        engine: &Engine,
        oracle: &Arc<dyn Estimator>,
    ) -> Self {
        let mut schedule = Self::default();
        let (mut planners, mut cases) = (HashMap::new(), HashMap::new());
        let mut controls = HashMap::<_, Arc<dyn Estimator>>::new();
        let steps = recording
            .world
            .steps
            .iter()
            .enumerate()
            .filter(|(_, s)| s.version == version);
        for ((step, conditions), &setting) in steps.cartesian_product(settings) {
            let number = |test: &Arc<Test>| {
                *cases.entry(fingerprint(&test.case)).or_insert_with(|| {
                    schedule.cases.push((Arc::clone(test), Vec::new()));
                    schedule.cases.len() - 1
                })
            };
            let timed = timed_tests(conditions, &recording.scenario, round);
            let timed: Vec<_> = timed.map(number).collect();
            for (trial, (index, arm)) in recording
                .trials
                .iter()
                .cartesian_product(recording.arms.iter().enumerate())
            {
                let estimator = match arm.method {
                    Method::Stock => None,
                    Method::Oracle => Some(Arc::clone(oracle)),
                    Method::Constant(rows) => {
                        let control = controls.entry(index);
                        Some(control.or_insert_with(|| Arc::new(Constant(rows))).clone())
                    }
                    _ => (recording.replay(trial.seed, &arm.name))
                        .map(|replay| replay.steps[step].published.clone() as _),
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
        recording: &Recording,
        (engine, warm_up): (&Engine, &Planner),
        latencies: &mut Latencies,
        (progress, names): (&dyn Progress, &str),
    ) -> Result<()> {
        progress.begin(&format!("planning {names}"), self.cases.len());
        let statements = self
            .cases
            .par_iter()
            .map(|(test, _)| engine.statement(&test.case, &*recording.world.data));
        let statements = statements.collect::<Result<Vec<_>>>()?;
        engine.prepare(&statements)?;
        let plan = |(statement, (_, asked)): (Statement, &(_, Vec<usize>))| {
            // A warm-up, so that no arm is charged for the oracle's counts or for reading a file's
            // footer.
            engine.physical(warm_up, &statement.logical)?;
            let mut by_plan = HashMap::<_, Vec<_>>::new();
            for planner in asked.iter().copied().unique() {
                let (choices, ms) = engine.choose(&self.planners[planner], &statement)?;
                // Whether a running plan is replaced depends on its estimates, so with `replan` no
                // two planners share a plan's timing.
                let owner = recording.scenario.timing.replan.then_some(planner);
                by_plan
                    .entry((choices, owner))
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
            let mut own = Vec::new();
            let asked = self.cases[case].1.iter().counts();
            let mut candidates = Vec::new();
            for (((joins, _), _), planners) in by_plan
                .into_iter()
                .sorted_by_key(|(_, planners)| planners[0].0)
            {
                let plan = latencies.plans.len() + candidates.len();
                own.extend(planners.iter().map(|&(p, planning_ms)| {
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
            latencies.plans.extend(stopwatch::time_in_turn(
                engine,
                &statement.logical,
                candidates,
                &recording.scenario,
            )?);
            let finished = own.iter().filter_map(|(_, choice)| {
                Some((
                    choice,
                    choice.planning_ms + latencies.plans[choice.plan].ms()?,
                ))
            });
            let best = finished.min_by(|a, b| a.1.total_cmp(&b.1));
            if best.is_none() {
                let plans = own.iter().map(|(_, choice)| &latencies.plans[choice.plan]);
                let mut causes = plans.filter_map(|plan| plan.failure.as_deref()).unique();
                let (causes, sql) = (causes.join("; "), &statement.sql);
                progress.warn(&format!("no arm finished a query ({causes}): {sql}"));
            }
            latencies.queries.push(TimedQuery {
                sql: statement.sql,
                is_counted: self.cases[case].0.is_counted(),
                best: best.map(|(choice, _)| *choice),
            });
            choices.extend(own);
            progress.advance();
        }
        for (slot, planner, cases) in self.slots.drain(..) {
            let chosen = cases.into_iter().map(|case| choices[&(planner, case)]);
            latencies.choices.entry(slot).or_default().extend(chosen);
        }
        Ok(())
    }
}
