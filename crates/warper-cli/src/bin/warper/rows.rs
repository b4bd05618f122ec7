//! The commands that work on the rows that queries count or return.

use std::io::Write;

use anyhow::{Context, Result};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use futures::TryStreamExt;
use warper_sql::statement::{Script, Statement};

use crate::args::Workload;
use crate::engine::{self, Engine};
use crate::progress::{self, SKETCHING};

pub async fn count(args: Workload) -> Result<()> {
    let (engine, script) = open(&args, false).await?;
    let spinner = progress::spinner("counting")?;
    let counts = loop {
        match count_all(&engine, &script).await {
            Ok(counts) => break counts,
            Err(error) => engine.recover(error, &script.statements).await?,
        }
    };
    drop(spinner);
    let mut out = std::io::BufWriter::new(std::io::stdout());
    writeln!(out, "query,rows")?;
    for (rows, query) in counts.iter().zip(1..) {
        writeln!(out, "{query},{rows}")?;
    }
    Ok(out.flush()?)
}

async fn count_all(engine: &Engine, script: &Script) -> Result<Vec<u64>> {
    let (state, plans) = (engine.ctx.state(), plans(engine, script).await?);
    // Warper reads a table on one thread, which pays only if several counts share the read.
    let counts = match &plans[..] {
        [only] if !has_join(only) => vec![None],
        _ => engine.warper.count(&state, &plans).await?,
    };
    let uncounted = plans.iter().zip(&counts);
    let joins = uncounted.filter(|(plan, count)| count.is_none() && has_join(plan));
    let joins: Vec<_> = joins.map(|(plan, _)| plan.clone()).collect();
    if !joins.is_empty() {
        // An error is ignored here: an unreadable table fails its query below, with the reader's
        // own message.
        engine.warper.prepare(&state, &joins).await.ok();
    }
    let mut all = Vec::new();
    for ((plan, count), statement) in plans.iter().zip(counts).zip(&script.statements) {
        let run = async {
            let batches =
                execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())?;
            batches
                .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64))
                .await
        };
        all.push(match count {
            Some(rows) => rows,
            None => run.await.with_context(|| statement.place.clone())?,
        });
    }
    Ok(all)
}

fn has_join(plan: &LogicalPlan) -> bool {
    let has_join = plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))));
    has_join.unwrap_or(true)
}

pub async fn estimate(mut args: Workload) -> Result<()> {
    // Sketches read every row anyway.
    args.session.check_csv |= !args.session.no_scans;
    let (engine, script) = open(&args, false).await?;
    let (spinner, plans) = (
        progress::spinner(SKETCHING)?,
        plans(&engine, &script).await?,
    );
    let state = engine.ctx.state();
    engine.warper.prepare(&state, &plans).await?;
    drop(spinner);
    let mut out = std::io::BufWriter::new(std::io::stdout());
    writeln!(out, "query,estimate,low,high,source")?;
    for (plan, query) in plans.iter().zip(1..) {
        if let Some(e) = engine.warper.estimate(&state, plan)? {
            let (low, high) = (e.low.floor(), e.high.ceil());
            writeln!(out, "{query},{:.0},{low},{high},{}", e.rows, e.source)?;
        } else {
            let stock = engine.stock.state().create_physical_plan(plan).await?;
            let guess = StatisticsContext::new().compute(stock.as_ref(), &StatisticsArgs::new())?;
            let rows = guess
                .num_rows
                .get_value()
                .map_or(String::new(), usize::to_string);
            writeln!(out, "{query},{rows},{rows},{rows},guess")?;
        }
    }
    Ok(out.flush()?)
}

pub async fn learn(mut args: Workload) -> Result<()> {
    anyhow::ensure!(
        !args.session.no_scans,
        "`learn` counts rows by scans; `warper sql --no-scans` learns by running the queries"
    );
    args.session.check_csv = true;
    let (engine, script) = open(&args, true).await?;
    let (spinner, plans) = (
        progress::spinner(SKETCHING)?,
        plans(&engine, &script).await?,
    );
    let (state, queries) = (engine.ctx.state(), plans.len());
    engine.warper.prepare(&state, &plans).await?;
    spinner.set_message(format!(
        "counting the parts of {queries} queries, and learning"
    ));
    engine.warper.learn(&state, &plans).await?;
    spinner.set_message("saving");
    engine.warper.save().await?;
    drop(spinner);
    eprintln!("learned from {queries} queries, and saved the state");
    Ok(())
}

async fn open(args: &Workload, learning: bool) -> Result<(Engine, Script)> {
    let script = Script::read(&args.file, engine::syntax(&args.session)?)?;
    if let Some(Statement { place, .. }) = script.statements.iter().find(|own| own.has_effect()) {
        anyhow::bail!("{place}: it is not a query; `warper sql` runs any statement");
    }
    Ok((Engine::open(&args.session, learning).await?, script))
}

async fn plans(engine: &Engine, script: &Script) -> Result<Vec<LogicalPlan>> {
    let plans = engine.plans(&script.statements).await?.into_iter();
    Ok(Vec::from_iter(
        plans.map(|plan| counted(&plan).cloned().unwrap_or(plan)),
    ))
}

/// What `SELECT COUNT(*)` counts, if the plan is nothing more than that.
fn counted(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let bare = |expr: &Expr| expr.clone().unalias_nested().data;
    match plan {
        LogicalPlan::Projection(top) if matches!(&top.expr[..], [only] if matches!(bare(only), Expr::Column(_))) => {
            counted(&top.input)
        }
        LogicalPlan::Aggregate(top) if top.group_expr.is_empty() && top.aggr_expr.len() == 1 => {
            let Expr::AggregateFunction(call) = bare(&top.aggr_expr[0]) else {
                return None;
            };
            let of_all_rows = call
                .params
                .args
                .iter()
                .all(|arg| arg.as_literal().is_some_and(|v| !v.is_null()));
            let plain = !call.params.distinct && call.params.filter.is_none();
            (call.func.name() == "count" && of_all_rows && plain).then_some(&top.input)
        }
        _ => None,
    }
}
