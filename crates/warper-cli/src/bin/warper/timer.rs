use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::physical_plan::collect;
use tokio::runtime::Runtime;

use crate::engine;
use crate::interrupt::Interrupt;
use crate::script::Statement;

/// A side that has run this long on one query is not run again: its noise no longer matters.
const ENOUGH: Duration = Duration::from_secs(2);

/// How long a run that has failed is given to stop.
const GRACE: Duration = Duration::from_secs(10);

pub struct Run {
    pub total: Duration,
    /// Physical planning, which is where Warper works.
    pub planning: Duration,
}

/// The runs of one query on stock DataFusion, or with Warper.
#[derive(Default)]
pub struct Side {
    runs: Vec<Run>,
    pub result: Vec<RecordBatch>,
    pub failure: Option<String>,
}

impl Side {
    pub fn wants_more(&self) -> bool {
        self.failure.is_none() && self.runs.iter().map(|run| run.total).sum::<Duration>() < ENOUGH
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

    pub fn median(&self, part: fn(&Run) -> Duration) -> Option<f64> {
        let mut times: Vec<_> = self.runs.iter().map(part).collect();
        times.sort_unstable();
        let middle = (*times.get(times.len() / 2)? + times[(times.len() - 1) / 2]) / 2;
        self.failure.is_none().then_some(middle.as_secs_f64())
    }
}

type Outcome = Result<(Run, Vec<RecordBatch>)>;

/// Runs queries under a time-out.
pub struct Timer {
    runtime: Runtime,
    timeout: Duration,
    interrupt: Arc<Interrupt>,
}

impl Timer {
    pub fn new(timeout: Duration, interrupt: Arc<Interrupt>) -> Result<Self> {
        let runtime = engine::runtime()?;
        Ok(Self {
            runtime,
            timeout,
            interrupt,
        })
    }

    pub fn time(&mut self, state: &Arc<SessionState>, statement: &Statement) -> Result<Outcome> {
        let (state, statement) = (Arc::clone(state), Arc::clone(&statement.parsed));
        self.run(async move {
            let started = Instant::now();
            let logical = state.optimize(&warper_sql::plan_statement(&state, &statement).await?)?;
            let optimized = Instant::now();
            let plan = state
                .query_planner()
                .create_physical_plan(&logical, &*state)
                .await?;
            let planning = optimized.elapsed();
            let result = collect(plan, state.task_ctx()).await?;
            let total = started.elapsed();
            Ok((Run { total, planning }, result))
        })
    }

    /// The inner error is the work's own, or its time-out.
    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Result<T>> {
        let (finish, finished) = std::sync::mpsc::channel();
        self.runtime
            .spawn(async move { finish.send(work.await).ok() });
        let outcome = finished.recv_timeout(self.timeout);
        let outcome = outcome.unwrap_or_else(|why| match why {
            RecvTimeoutError::Timeout => Err(anyhow!("timed out")),
            RecvTimeoutError::Disconnected => Err(anyhow!("panicked")),
        });
        if outcome.is_err() {
            self.stop_all()?;
        }
        Ok(outcome)
    }

    /// Waits for the query's tasks, so that they slow no later run.
    fn stop_all(&mut self) -> Result<()> {
        let started = Instant::now();
        self.interrupt.stop();
        std::mem::replace(&mut self.runtime, engine::runtime()?).shutdown_timeout(GRACE);
        self.interrupt.resume();
        if started.elapsed() >= GRACE {
            eprintln!("warning: a query has not stopped, and may slow those after it");
        }
        Ok(())
    }
}
