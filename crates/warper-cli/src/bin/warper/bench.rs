use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use tokio::runtime::Runtime;
use warper_sql::statement::{Script, Statement};

use crate::args::{Bench, Workload};
use crate::compare::same_results;
use crate::engine::{self, Engine};
use crate::progress::{self, SKETCHING};
use crate::timer::{Timer, Timings};

/// The seconds that a single query may take beyond `--max-slowdown`, since short queries are noisy.
const SPARE_SECONDS: f64 = 0.003;

/// The columns of `bench`, with or without a baseline.
pub const COLUMNS: [&str; 6] = ["query", "stock_s", "warper_s", "planning_s", "same", "name"];

pub fn run(mut args: Bench, runtime: Runtime) -> Result<()> {
    let (engine, script, bar) = runtime.block_on(open(&mut args))?;
    let mut timer = Timer::new(args.timeout, Arc::clone(&engine.interrupt));
    let mut rows = Vec::new();
    // A query sees the set-up before it, and none after it.
    for statements in script.statements.split_inclusive(Statement::has_effect) {
        let queries = Vec::from_iter(statements.iter().filter(|own| own.has_query()).cloned());
        if !queries.is_empty() {
            let plans = runtime.block_on(engine.plans(&queries))?;
            bar.set_message(SKETCHING);
            let started = Instant::now();
            runtime.block_on(engine.warper.prepare(&engine.ctx.state(), &plans))?;
            bar.suspend(|| print_sketching(started.elapsed()));
            if args.workload.session.cache.is_some() {
                fill_cache(&queries, &engine, &mut timer, &bar);
            }
        }
        for statement in &queries {
            if rows.is_empty() {
                bar.suspend(|| print_record(COLUMNS))?;
            }
            bar.set_message(statement.place.clone());
            let row = measure(statement, &engine, &mut timer, &args, &bar);
            bar.suspend(|| print_record(row.fields(&statement.name)))?;
            bar.inc(1);
            rows.push(row);
        }
        if let Some(statement) = statements.last().filter(|own| own.has_effect()) {
            (runtime.block_on(engine.set_up(statement))).context(statement.place.clone())?;
        }
    }
    drop(bar);
    runtime.block_on(close(&engine, &args))?;
    summarise(&rows, &args)
}

/// The sessions, the statements, and a bar with a step for each query.
pub async fn open(args: &mut Bench) -> Result<(Engine, Script, ProgressBar)> {
    let Workload { session, file } = &mut args.workload;
    // Check all CSV rows now, while nothing is timed. A late row that does not fit its type would
    // otherwise fail a timed query.
    session.check_csv = true;
    let script = Script::read(file, engine::syntax(session)?)?;
    let engine = Engine::open(session, args.learn).await?;
    let queries = script.statements.iter().filter(|s| s.has_query()).count();
    ensure!(queries > 0, "{} holds no query", file.display());
    Ok((engine, script, progress::bar(queries)?))
}

pub async fn close(engine: &Engine, args: &Bench) -> Result<()> {
    // A table that was dropped must leave the state before the process ends.
    if args.learn || args.workload.session.state.is_some() {
        engine.warper.settle().await?;
    }
    if args.learn {
        engine.warper.save().await?;
    }
    Ok(())
}

pub fn print_sketching(time: Duration) {
    eprintln!("sketches and models took {:.2} s", time.as_secs_f64());
}

pub fn print_record(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
    let mut out = csv::Writer::from_writer(std::io::stdout());
    out.write_record(fields)?;
    Ok(out.flush()?)
}

/// Runs the queries twice, since the cache admits a column on its second use. Their failures are
/// reported later, when they are timed.
fn fill_cache(queries: &[Statement], engine: &Engine, timer: &mut Timer, bar: &ProgressBar) {
    bar.set_message("filling the cache");
    let [first, second] = [(); 2].map(|()| {
        let started = Instant::now();
        for query in queries {
            drop(timer.time(&engine.ctx, query));
        }
        started.elapsed().as_secs_f64()
    });
    bar.suspend(|| eprintln!("two runs to fill the cache took {first:.2} s and {second:.2} s"));
}

fn measure(
    statement: &Statement,
    engine: &Engine,
    timer: &mut Timer,
    args: &Bench,
    bar: &ProgressBar,
) -> Row {
    let query = statement.number;
    let sessions = [&engine.stock, &engine.ctx];
    let mut sides = [Timings::default(), Timings::default()];
    for round in 0..usize::from(args.runs.get()) {
        // Taking turns to go first evens out what one run leaves in the caches.
        for side in [round % 2, 1 - round % 2] {
            if sides[side].wants_more() {
                sides[side].add(timer.time(sessions[side], statement));
            }
        }
    }
    for (side, name) in sides.iter().zip(["stock", "Warper"]) {
        if let Some(why) = &side.failure {
            bar.suspend(|| eprintln!("query {query} on {name}: {why}"));
        }
    }
    let [stock, warper] = sides.each_ref().map(|side| side.median(|run| run.total));
    let planning = sides.each_ref().map(|side| side.median(|run| run.planning));
    let planning = planning[1].map(|ours| (ours - planning[0].unwrap_or(0.0)).max(0.0));

    let mut same = None;
    if stock.and(warper).is_some() {
        let [expected, ours] = sides.map(|side| side.result);
        let (ctx, parsed) = (engine.stock.clone(), Arc::clone(&statement.parsed));
        let compared = timer.run(async move {
            let plan = warper_sql::plan_query(&ctx, &parsed).await?;
            same_results(&plan, &ctx.state(), &expected, &ours).await
        });
        let report = |error: &_| {
            let why = crate::message(error);
            bar.suspend(|| eprintln!("query {query}: cannot compare the results: {why}"));
        };
        same = compared.inspect_err(report).ok();
    }
    Row {
        query,
        stock,
        warper,
        planning,
        same,
    }
}

#[derive(Default)]
pub struct Row {
    pub query: usize,
    pub stock: Option<f64>,
    pub warper: Option<f64>,
    pub planning: Option<f64>,
    pub same: Option<bool>,
}

impl Row {
    pub fn fields(&self, name: &str) -> [String; COLUMNS.len()] {
        let times = [self.stock, self.warper, self.planning];
        let [stock, warper, planning] =
            times.map(|time| time.map_or(String::new(), |s| format!("{s:.6}")));
        let same = self.same.map_or(String::new(), |same| same.to_string());
        [
            self.query.to_string(),
            stock,
            warper,
            planning,
            same,
            name.into(),
        ]
    }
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
        let failing = rows.iter().filter(|row| fails(row));
        let failing: Vec<_> = failing.map(|row| row.query.to_string()).collect();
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
