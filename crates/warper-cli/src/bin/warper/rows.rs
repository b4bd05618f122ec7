//! The commands that work on the rows that queries count or return.

use std::io::Write;

use anyhow::{Context, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use futures::TryStreamExt;

use crate::args::Workload;
use crate::engine::Engine;
use crate::script::Script;

pub async fn count(args: Workload) -> Result<()> {
    let (engine, script, plans) = open(&args, false).await?;
    let state = engine.ctx.state();
    let counts = engine.warper.count(&state, &plans).await?;

    let uncounted = plans
        .iter()
        .zip(&counts)
        .filter(|(_, count)| count.is_none());
    let uncounted: Vec<_> = uncounted.map(|(plan, _)| plan.clone()).collect();
    if !uncounted.is_empty() {
        engine.warper.prepare(&state, &uncounted).await?;
    }
    let mut out = std::io::BufWriter::new(std::io::stdout());
    writeln!(out, "query,rows")?;
    for (at, (plan, count)) in plans.iter().zip(counts).enumerate() {
        let run = async {
            let batches =
                execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())?;
            batches
                .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64))
                .await
        };
        let rows = match count {
            Some(rows) => rows,
            None => run
                .await
                .with_context(|| script.statements[at].place.clone())?,
        };
        writeln!(out, "{},{rows}", at + 1)?;
    }
    Ok(out.flush()?)
}

pub async fn estimate(args: Workload) -> Result<()> {
    let (engine, _, plans) = open(&args, false).await?;
    let state = engine.ctx.state();
    engine.warper.prepare(&state, &plans).await?;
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

pub async fn learn(args: Workload) -> Result<()> {
    anyhow::ensure!(
        !args.session.no_scans,
        "`learn` counts rows by scans; `warper sql --no-scans` learns by running the queries"
    );
    let (engine, _, plans) = open(&args, true).await?;
    engine.warper.learn(&engine.ctx.state(), &plans).await?;
    engine.warper.save().await?;
    eprintln!("learned from {} queries, and saved the state", plans.len());
    Ok(())
}

async fn open(args: &Workload, learning: bool) -> Result<(Engine, Script, Vec<LogicalPlan>)> {
    let script = Script::read(&args.file)?;
    let engine = Engine::open(&args.session, learning).await?;
    let plans = engine.plans(&script.statements).await?.into_iter();
    let plans = plans.map(|plan| counted(&plan).cloned().unwrap_or(plan));
    Ok((engine, script, plans.collect()))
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
