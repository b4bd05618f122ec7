use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use warper_sql::statement::Statement;
use warper_test::Runner;

use crate::interrupt::Interrupt;

/// Once a side (stock or Warper) has spent this long on one query it is not run again, since noise
/// is then negligible.
const ENOUGH_TIME: Duration = Duration::from_secs(2);

pub struct RunTime {
    pub total: Duration,
    /// Physical planning, which is where Warper works.
    pub planning: Duration,
}

/// The runs of one query on stock DataFusion, or with Warper.
#[derive(Default)]
pub struct Timings {
    runs: Vec<RunTime>,
    pub result: Vec<RecordBatch>,
    pub failure: Option<String>,
}

impl Timings {
    pub fn wants_more(&self) -> bool {
        self.failure.is_none()
            && self.runs.iter().map(|run| run.total).sum::<Duration>() < ENOUGH_TIME
    }

    pub fn add(&mut self, outcome: Outcome) {
        match outcome {
            Ok((run, result)) => {
                self.runs.push(run);
                self.result = result;
            }
            Err(error) => self.failure = crate::message(&error).lines().next().map(str::to_owned),
        }
    }

    pub fn median(&self, part: fn(&RunTime) -> Duration) -> Option<f64> {
        let mut times: Vec<_> = self.runs.iter().map(part).collect();
        times.sort_unstable();
        let middle = (*times.get(times.len() / 2)? + times[(times.len() - 1) / 2]) / 2;
        self.failure.is_none().then_some(middle.as_secs_f64())
    }
}

type Outcome = Result<(RunTime, Vec<RecordBatch>)>;

/// Runs queries under a time-out.
pub struct Timer {
    runner: Runner,
    interrupt: Arc<Interrupt>,
}

impl Timer {
    pub fn new(timeout: Duration, interrupt: Arc<Interrupt>) -> Self {
        let runner = Runner::new(timeout);
        Self { runner, interrupt }
    }

    pub fn time(&mut self, ctx: &SessionContext, statement: &Statement) -> Outcome {
        let (ctx, statement) = (ctx.clone(), Arc::clone(&statement.parsed));
        self.run(async move {
            let (state, started) = (ctx.state(), Instant::now());
            let logical = state.optimize(&warper_sql::plan_query(&ctx, &statement).await?)?;
            let optimized = Instant::now();
            let plan = state
                .query_planner()
                .create_physical_plan(&logical, &state)
                .await?;
            let planning = optimized.elapsed();
            let result = collect(plan, state.task_ctx()).await?;
            let total = started.elapsed();
            Ok((RunTime { total, planning }, result))
        })
    }

    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.runner.run(work, || _ = self.interrupt.stop());
        self.interrupt.resume();
        outcome
    }
}
