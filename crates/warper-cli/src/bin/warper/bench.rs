use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::physical_plan::collect;
use tokio::runtime::Runtime;

use crate::args::Bench;
use crate::compare::same_results;
use crate::engine::{self, Engine};
use crate::script::{Script, Statement};

/// A side that has run this long on one query is not run again: its noise no longer matters.
const ENOUGH: Duration = Duration::from_secs(2);
/// What a single query may take beyond the ratio, since short ones are noisy.
const SPARE_SECONDS: f64 = 0.003;

pub fn run(args: Bench, runtime: Runtime) -> Result<()> {
    let script = Script::read(&args.workload.file)?;
    let engine = runtime.block_on(Engine::open(&args.workload.session, args.learn))?;
    let plans = runtime.block_on(engine.plans(&script))?;
    let started = Instant::now();
    runtime.block_on(engine.warper.prepare(&engine.ctx.state(), &plans))?;
    eprintln!(
        "sketches and models took {:.2} s",
        started.elapsed().as_secs_f64()
    );

    let states = [&engine.stock, &engine.ctx].map(|ctx| Arc::new(ctx.state()));
    let mut timer = Timer {
        runtime: engine::runtime()?,
        timeout: args.timeout,
    };
    let mut out = std::io::stdout();
    writeln!(out, "query,stock_s,warper_s,planning_s,same")?;
    let mut rows = Vec::new();
    for (at, (statement, plan)) in script.statements.iter().zip(&plans).enumerate() {
        let mut sides = [Side::default(), Side::default()];
        for round in 0..usize::from(args.runs.get()) {
            // Taking turns to go first evens out what one run leaves in the caches.
            for side in [round % 2, 1 - round % 2] {
                if sides[side].wants_more() {
                    sides[side].add(timer.time(&states[side], statement)?);
                }
            }
        }
        for (side, name) in sides.iter().zip(["stock", "Warper"]) {
            side.failure
                .iter()
                .for_each(|why| eprintln!("query {} on {name}: {why}", at + 1));
        }
        let [stock, warper] = sides.each_ref().map(|side| side.median(|run| run.total));
        let planning = sides.each_ref().map(|side| side.median(|run| run.planning));
        let planning = planning[1]
            .zip(planning[0].or(Some(0.0)))
            .map(|(ours, stock)| (ours - stock).max(0.0));
        let same = stock
            .and(warper)
            .map(|_| same_results(plan, &sides[0].result, &sides[1].result));
        let row = Row {
            stock,
            warper,
            same: same.transpose()?,
        };
        let [stock, warper, planning] =
            [stock, warper, planning].map(|s| s.map_or(String::new(), |s| format!("{s:.6}")));
        let same = row.same.map_or(String::new(), |same| same.to_string());
        writeln!(out, "{},{stock},{warper},{planning},{same}", at + 1)?;
        rows.push(row);
    }
    if args.learn {
        runtime.block_on(engine.warper.settle())?;
        runtime.block_on(engine.warper.save())?;
    }
    summarise(&rows, &args)
}

struct Row {
    stock: Option<f64>,
    warper: Option<f64>,
    same: Option<bool>,
}

fn summarise(rows: &[Row], args: &Bench) -> Result<()> {
    let timeout = args.timeout.as_secs_f64();
    let times = |row: &Row| [row.stock, row.warper].map(|time| time.unwrap_or(timeout));
    let [stock, warper] = [0, 1].map(|side| rows.iter().map(|row| times(row)[side]).sum::<f64>());
    let logs = rows
        .iter()
        .map(times)
        .map(|[stock, warper]| (stock / warper).ln());
    let mean = (logs.sum::<f64>() / rows.len() as f64).exp();
    eprintln!(
        "stock {stock:.2} s, Warper {warper:.2} s: {:.2} times faster in total, and {mean:.2} in the \
         geometric mean (a failure counts as {timeout} s)",
        stock / warper
    );

    let check = |what: &str, fails: &dyn Fn(&Row) -> bool| {
        let failing = rows.iter().zip(1..).filter(|(row, _)| fails(row));
        let failing: Vec<_> = failing
            .map(|(_, query): (_, usize)| query.to_string())
            .collect();
        ensure!(failing.is_empty(), "{what}: query {}", failing.join(", "));
        Ok(())
    };
    check("the results differ", &|row| row.same == Some(false))?;
    let Some(ratio) = args.max_slowdown else {
        return Ok(());
    };
    check("Warper failed", &|row| row.warper.is_none())?;
    ensure!(
        warper <= ratio * stock,
        "Warper took {:.2} times stock's time, over {ratio}",
        warper / stock
    );
    check(
        &format!("Warper took over {ratio} times stock's time"),
        &|row| ratio >= 1.0 && times(row)[1] > ratio * times(row)[0] + SPARE_SECONDS,
    )
}

struct Run {
    total: Duration,
    /// Physical planning, which is where Warper works.
    planning: Duration,
}

/// The runs of one query on stock DataFusion, or with Warper.
#[derive(Default)]
struct Side {
    runs: Vec<Run>,
    result: Vec<RecordBatch>,
    failure: Option<String>,
}

impl Side {
    fn wants_more(&self) -> bool {
        self.failure.is_none() && self.runs.iter().map(|run| run.total).sum::<Duration>() < ENOUGH
    }

    fn add(&mut self, outcome: Outcome) {
        match outcome {
            Ok((run, result)) => {
                self.runs.push(run);
                self.result = result;
            }
            Err(error) => self.failure = crate::message(&error).lines().next().map(str::to_owned),
        }
    }

    fn median(&self, part: fn(&Run) -> Duration) -> Option<f64> {
        let mut times: Vec<_> = self.runs.iter().map(part).collect();
        times.sort_unstable();
        let middle = (*times.get(times.len() / 2)? + times[(times.len() - 1) / 2]) / 2;
        self.failure.is_none().then_some(middle.as_secs_f64())
    }
}

type Outcome = Result<(Run, Vec<RecordBatch>)>;

struct Timer {
    runtime: Runtime,
    timeout: Duration,
}

impl Timer {
    fn time(&mut self, state: &Arc<SessionState>, statement: &Statement) -> Result<Outcome> {
        let (state, statement) = (Arc::clone(state), Arc::clone(&statement.parsed));
        let (finish, finished) = std::sync::mpsc::channel();
        self.runtime.spawn(async move {
            let run = async {
                let started = Instant::now();
                let logical =
                    state.optimize(&warper_sql::plan_statement(&state, &statement).await?)?;
                let optimized = Instant::now();
                let plan = state
                    .query_planner()
                    .create_physical_plan(&logical, &*state)
                    .await?;
                let planning = optimized.elapsed();
                let result = collect(plan, state.task_ctx()).await?;
                let total = started.elapsed();
                Ok((Run { total, planning }, result))
            };
            finish.send(run.await).ok();
        });
        let outcome = finished.recv_timeout(self.timeout);
        let outcome = outcome.unwrap_or_else(|why| match why {
            RecvTimeoutError::Timeout => Err(anyhow!("timed out")),
            RecvTimeoutError::Disconnected => Err(anyhow!("panicked")),
        });
        if outcome.is_err() {
            // Dropping the runtime waits for the query's tasks, so that they slow no later run.
            self.runtime = engine::runtime()?;
        }
        Ok(outcome)
    }
}
