use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use tokio::runtime::Runtime;

use crate::args::Bench;
use crate::compare::same_results;
use crate::engine::{self, Engine};
use crate::progress::{self, SKETCHING};
use crate::script::{Script, Statement};
use crate::timer::{Side, Timer};

/// What a single query may take beyond the ratio, since short ones are noisy.
const SPARE_SECONDS: f64 = 0.003;

pub fn run(mut args: Bench, runtime: Runtime) -> Result<()> {
    // Opening a table is not timed, and a query that fails for a late row would be.
    args.workload.session.check_csv = true;
    let script = Script::read(&args.workload.file, engine::syntax(&args.workload.session)?)?;
    let engine = runtime.block_on(Engine::open(&args.workload.session, args.learn))?;
    let queries = script.statements.iter().filter(|s| !s.is_set_up()).count();
    ensure!(
        queries > 0,
        "{} holds no query",
        args.workload.file.display()
    );
    let mut timer = Timer::new(args.timeout, Arc::clone(&engine.interrupt))?;
    let bar = progress::bar(queries)?;
    let mut rows = Vec::new();
    // A query sees the set-up before it, and none after it.
    for statements in (script.statements).chunk_by(|a, b| !a.is_set_up() && !b.is_set_up()) {
        if let [statement] = statements
            && statement.is_set_up()
        {
            (runtime.block_on(engine.set_up(statement))).context(statement.place.clone())?;
            continue;
        }
        let plans = runtime.block_on(engine.plans(statements))?;
        bar.set_message(SKETCHING);
        let started = Instant::now();
        runtime.block_on(engine.warper.prepare(&engine.ctx.state(), &plans))?;
        let seconds = started.elapsed().as_secs_f64();
        bar.suspend(|| eprintln!("sketches and models took {seconds:.2} s"));
        if rows.is_empty() {
            bar.suspend(|| writeln!(std::io::stdout(), "query,stock_s,warper_s,planning_s,same"))?;
        }
        for statement in statements {
            bar.set_message(statement.place.clone());
            let row = measure(statement, &engine, &mut timer, &args, &bar)?;
            bar.suspend(|| row.print())?;
            bar.inc(1);
            rows.push(row);
        }
    }
    drop(bar);
    if args.learn {
        runtime.block_on(engine.warper.settle())?;
        runtime.block_on(engine.warper.save())?;
    } else if args.workload.session.state.is_some() {
        // A table that was dropped must leave the state before the process ends.
        runtime.block_on(engine.warper.settle())?;
    }
    summarise(&rows, &args)
}

fn measure(
    statement: &Statement,
    engine: &Engine,
    timer: &mut Timer,
    args: &Bench,
    bar: &ProgressBar,
) -> Result<Row> {
    let query = statement.number;
    let states = [&engine.stock, &engine.ctx].map(|ctx| Arc::new(ctx.state()));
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
        if let Some(why) = &side.failure {
            bar.suspend(|| eprintln!("query {query} on {name}: {why}"));
        }
    }
    let [stock, warper] = sides.each_ref().map(|side| side.median(|run| run.total));
    let planning = sides.each_ref().map(|side| side.median(|run| run.planning));
    let planning = planning[1].map(|ours| (ours - planning[0].unwrap_or(0.0)).max(0.0));

    let mut same = None;
    if stock.and(warper).is_some() {
        let ([state, _], [expected, ours]) = (states, sides.map(|side| side.result));
        let parsed = Arc::clone(&statement.parsed);
        let compared = timer.run(async move {
            let plan = warper_sql::plan_statement(&state, &parsed).await?;
            same_results(&plan, &state, &expected, &ours).await
        })?;
        let report = |error: &_| {
            let why = crate::message(error);
            bar.suspend(|| eprintln!("query {query}: cannot compare the results: {why}"));
        };
        same = compared.inspect_err(report).ok();
    }
    Ok(Row {
        query,
        stock,
        warper,
        planning,
        same,
    })
}

struct Row {
    query: usize,
    stock: Option<f64>,
    warper: Option<f64>,
    planning: Option<f64>,
    same: Option<bool>,
}

impl Row {
    fn print(&self) -> std::io::Result<()> {
        let times = [self.stock, self.warper, self.planning];
        let times = times.map(|time| time.map_or(String::new(), |s| format!("{s:.6}")));
        let same = self.same.map_or(String::new(), |same| same.to_string());
        writeln!(
            std::io::stdout(),
            "{},{},{same}",
            self.query,
            times.join(",")
        )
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
