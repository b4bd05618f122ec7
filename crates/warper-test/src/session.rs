//! A copy of the app's session in which plans are repeatable, and the runs of a query in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::PeakRecordingPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Warper, WarperOptions};
use futures::TryStreamExt;
use tokio::runtime::Runtime;
use warper_sql::statement::Statement;

use crate::error::{Result, TestError, shown};
use crate::outline::Outline;
use crate::outliner::outline;
use crate::probe::WorkProbe;
use crate::query::{Query, QuerySource};
use crate::runner::{self, Runner};
use crate::work::{Counter, Work};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Why a query gave no result, as a report shows it.
pub(crate) type Failure = String;

/// One run of a query.
pub(crate) struct Measurement {
    /// The time, including planning.
    pub ms: f64,
    pub work: Work,
    pub plan: Outline,
}

#[derive(Clone, Copy)]
pub(crate) enum Threads {
    All,
    /// When partitions race, as under a `LIMIT`, the work depends on the number of cores. A run on
    /// one thread is comparable across all machines.
    One,
}

pub(crate) struct Session {
    ctx: SessionContext,
    pub partitions: usize,
    /// The runtime for work that is not timed.
    runtime: Runtime,
    on_all_threads: Runner,
    on_one_thread: Runner,
}

impl Session {
    pub fn new(state: SessionState, partitions: usize, timeout: Duration) -> Result<Self> {
        Ok(Self {
            ctx: pinned(state, partitions),
            partitions,
            runtime: runner::runtime().map_err(TestError::Thread)?,
            on_all_threads: Runner::new(timeout),
            on_one_thread: Runner::on_one_thread(timeout),
        })
    }

    pub fn set_up(&mut self, statement: &Statement) -> Result<()> {
        let run = async {
            let plan = warper_sql::plan_statement(&self.ctx.state(), &statement.parsed).await?;
            let plan = warper_sql::with_reset_of::<WarperOptions>(plan);
            self.ctx.execute_logical_plan(plan).await?.collect().await
        };
        let failed = |error| TestError::SetUp(statement.place.clone(), shown(&error));
        self.runtime.block_on(run).map_err(failed)?;
        self.ctx = pinned(self.ctx.state(), self.partitions);
        Ok(())
    }

    /// Finishes Warper's sketches first, so that no plan depends on their progress.
    pub fn prepare(&self, queries: &[&Query]) -> Result<()> {
        if queries.is_empty() {
            return Ok(());
        }
        let state = self.ctx.state();
        let Some(warper) = Warper::of(&state) else {
            return Ok(());
        };
        let prepare = async {
            let mut plans = Vec::new();
            for query in queries {
                // A query that cannot be planned is skipped here, and is reported when it runs.
                let plan = query.source.plan(&self.ctx).await;
                plans.extend(plan.and_then(|plan| state.optimize(&plan)));
            }
            warper.prepare(&state, &plans).await
        };
        let failed = |error| TestError::SetUp("sketching the tables".into(), shown(&error));
        self.runtime.block_on(prepare).map_err(failed)
    }

    pub fn run(&mut self, query: &Query, threads: Threads) -> Result<Measurement, Failure> {
        let probe = Arc::new(WorkProbe::default());
        let run = run(self.ctx.clone(), query.source.clone(), Arc::clone(&probe));
        let runner = match threads {
            Threads::All => &mut self.on_all_threads,
            Threads::One => &mut self.on_one_thread,
        };
        (runner.run(run, || probe.stop.stop())).map_err(|error| shown(&error))
    }

    /// The query's plan with its estimates. The plan is not run.
    pub fn estimated(&self, query: &Query) -> Option<Outline> {
        let estimate = async {
            let (state, logical) = (self.ctx.state(), query.source.plan(&self.ctx).await?);
            // Only a plan that is to be explained keeps Warper's estimates.
            let explain = LogicalPlanBuilder::from(logical.clone()).explain(false, true)?;
            let explain = state.create_physical_plan(&explain.build()?).await?;
            let providers = state.statistics_registry().cloned().unwrap_or_default();
            let statistics = StatisticsContext::new_with_registry(providers);
            let mut plan = &explain;
            while plan.name() != "AnalyzeExec" && !plan.children().is_empty() {
                plan = plan.children()[0];
            }
            let plan = plan.children().pop();
            Ok::<_, DataFusionError>(plan.map(|plan| outline(plan, &logical, Some(&statistics)).0))
        };
        self.runtime.block_on(estimate).ok()?
    }
}

/// A copy of the session in which a query's plan depends neither on the machine nor on earlier runs.
fn pinned(mut state: SessionState, partitions: usize) -> SessionContext {
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = partitions;
    if let Some(warper) = options.extensions.get_mut::<WarperOptions>() {
        // This also rules out trials of DataFusion's plan.
        warper.learning = false;
        warper.replan = false;
        warper.cache = false;
    }
    SessionContext::new_with_state(state)
}

async fn run(
    ctx: SessionContext,
    source: QuerySource,
    probe: Arc<WorkProbe>,
) -> Result<Measurement, AnyError> {
    let state = SessionStateBuilder::new_from_existing(ctx.state())
        .with_session_id(ctx.session_id())
        .with_physical_optimizer_rule(Arc::clone(&probe) as _)
        .build();
    let shared = Arc::clone(&state.runtime_env().memory_pool);
    let pool = Arc::new(PeakRecordingPool::new(shared));
    let task = TaskContext::from(&state).with_runtime(Arc::new(RuntimeEnv {
        memory_pool: Arc::clone(&pool) as _,
        ..RuntimeEnv::clone(state.runtime_env())
    }));

    let started = Instant::now();
    let logical = source.plan(&ctx).await?;
    let physical = state.create_physical_plan(&logical).await?;
    let mut batches = execute_stream(Arc::clone(&physical), Arc::new(task))?;
    while batches.try_next().await?.is_some() {}
    drop(batches);
    let ms = started.elapsed().as_secs_f64() * 1e3;

    let (plan, mut work) = outline(&physical, &logical, None);
    work[Counter::Compared] = probe.pairs() as f64;
    work[Counter::Memory] = pool.peak_reserved() as f64;
    Ok(Measurement { ms, work, plan })
}
