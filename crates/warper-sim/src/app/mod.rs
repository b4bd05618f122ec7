//! The arms that are a whole Warper, taken through the timeline as an app would take it.
//!
//! `observe` reports queries to Warper without running them, and `refit` has the baselines of the
//! `feedback` arm.

mod observe;
mod refit;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::simulation::Spent;
use datafusion_warper::{Warper, WarperSessionExt};
use warper_core::{AdaptOptions, Example, Query, TableId, fingerprint};

use observe::{CountWith, Observer};
use refit::Refit;

use crate::data::Scope;
use crate::replay::{Published, Replay, Score, StepResult, TestQueryGuard};
use crate::scenario::{Labels, Method, Scenario};
use crate::trial::{Trial, draw};
use crate::workload::Case;
use crate::world::{World, random};
use crate::{Progress, Result, SimError, logical};

/// Before the first drift, an app serves each training workload for this many periods: one phase.
const EARLIER_PERIODS: usize = 20;

/// Replays an arm that is a whole Warper. For `Method::Refit`, the result is that of a baseline
/// model that learns alongside Warper.
pub async fn replay(
    (scenario, world, trial): (&Scenario, &World, &Trial),
    method: &Method,
    progress: &dyn Progress,
) -> Result<Replay> {
    let light = AdaptOptions::light();
    let (scans, learning, refit_on) = match method {
        Method::App { scans, learning } => (*scans, learning.as_deref(), None),
        Method::Refit(labels) => (false, Some(&light), Some(*labels)),
        _ => (true, Some(&light), None),
    };
    let options = learning.cloned().unwrap_or_default();
    let warper = Warper::builder()
        .manual_clock()
        .sketches(scans)
        .learning(learning.is_some())
        .adaptation(options.clone())
        .seed(fingerprint(&(options.seed, trial.seed)));
    let mut app = App::new(scenario, world, warper.build(), learning.is_some())?;

    let (mut earlier, mut refit) = (Spent::default(), refit_on.map(|_| Refit::default()));
    let per_period = world.steps[1].arrivals.max(1);
    for &stream in &world.training_streams {
        let random = random(("earlier", trial.seed, stream));
        for cases in
            draw(world, |_| stream, EARLIER_PERIODS * per_period, random).chunks(per_period)
        {
            let shown;
            (earlier, shown) = app.serve(cases).await?;
            if let Some(refit) = &mut refit {
                refit.learn(&world.versions[0].tables, shown.iter());
                earlier.cpu = refit.cpu;
            }
        }
    }
    let mut replay = Replay::default();
    for (index, step) in world.steps.iter().enumerate() {
        let mut spent = earlier;
        if index > 0 && *method != Method::Frozen {
            app.move_to(step.version).await;
            let shown;
            (spent, shown) = app.serve(&trial.cases[index]).await?;
            if let Some(refit) = &mut refit {
                let counts = match refit_on {
                    Some(Labels::Arrivals) if scenario.arrivals.counted => {
                        &trial.arrivals[index][..]
                    }
                    _ => &[shown],
                };
                refit.learn(
                    &world.versions[step.version].tables,
                    counts.iter().flatten(),
                );
                spent.cpu = refit.cpu;
            }
        }
        let estimator = (refit.as_ref()).map_or_else(|| app.warper.estimator(), Refit::model);
        let scopes = world.data.scopes();
        let scores = Score::of(scopes.iter().map(|_| &*estimator), step);
        let whole_queries = Scope {
            table: None,
            ..scopes[0].clone()
        };
        // Steps that share their models are planned once.
        let published = match replay.steps.last() {
            Some(last) if *method == Method::Frozen => Arc::clone(&last.published),
            _ => Arc::new(Published(vec![(whole_queries, estimator)])),
        };
        replay.steps.push(StepResult {
            published,
            scores,
            modes: String::new(),
            labels: spent.labels - earlier.labels,
            cpu_seconds: (spent.cpu - earlier.cpu).as_secs_f64(),
        });
        progress.advance();
    }
    Ok(replay)
}

struct App<'a> {
    scenario: &'a Scenario,
    world: &'a World,
    warper: Warper,
    learns: bool,
    context: SessionContext,
    tables: BTreeMap<TableId, Arc<MemTable>>,
    version: usize,
}

impl<'a> App<'a> {
    fn new(scenario: &'a Scenario, world: &'a World, warper: Warper, learns: bool) -> Result<Self> {
        let partitions = scenario.timing.partitions;
        let state = SessionStateBuilder::new()
            .with_config(SessionConfig::new().with_target_partitions(partitions))
            .with_default_features()
            .with_warper(warper.clone());
        let context = SessionContext::new_with_state(state.build());
        let mut tables = BTreeMap::new();
        for table in world.versions[0].tables.iter() {
            let provider = table.provider(partitions)?;
            context.register_table(
                TableReference::bare(table.name().as_str()),
                provider.clone(),
            )?;
            tables.insert(table.name().clone(), provider);
        }
        Ok(Self {
            scenario,
            world,
            warper,
            learns,
            context,
            tables,
            version: 0,
        })
    }

    /// Changes the tables in place, and tells Warper.
    async fn move_to(&mut self, version: usize) {
        let new =
            &self.world.versions[std::mem::replace(&mut self.version, version) + 1..version + 1];
        for (name, _) in new.iter().flat_map(|version| &version.changed) {
            let provider = &self.tables[name];
            let parts =
                self.world.versions[version].tables[name].partitioned(provider.batches.len());
            for (stored, batches) in provider.batches.iter().zip(parts) {
                *stored.write().await = batches;
            }
            self.warper
                .data_changed(&(provider.clone() as Arc<dyn TableProvider>));
        }
    }

    /// Serves one period, in which `cases` run. Returns the total spent so far, and this period's
    /// counts.
    async fn serve(&self, cases: &[Case]) -> Result<(Spent, Vec<Example>)> {
        let (state, mut plans) = (self.context.state(), Vec::new());
        for case in cases {
            let written = logical::plan(&self.context, case, &*self.world.data).await?;
            plans.push(state.optimize(&written)?);
        }
        let guard = TestQueryGuard(self.world, &*self.world.versions[self.version].annotator);
        let uncounted = CountWith(|queries: &[Query]| vec![None; queries.len()]);
        let observer = Observer {
            warper: &self.warper,
            state: &state,
            annotator: if self.scenario.arrivals.counted {
                &guard
            } else {
                &uncounted
            },
            shown: Default::default(),
        };
        if self.learns {
            observer.observe(&plans)?
        } else {
            (self.warper.prepare(&state, &plans).await).map_err(SimError::other)?
        }
        let period = Duration::from_secs_f64(self.scenario.arrivals.period_seconds);
        let spent = self.warper.advance(period).await.map_err(SimError::other)?;
        Ok((spent, observer.shown.into_inner()))
    }
}
