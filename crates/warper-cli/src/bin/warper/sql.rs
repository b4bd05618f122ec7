use std::time::Instant;

use anyhow::{Context, Result};
use datafusion::common::TableReference;
use datafusion::common::config::SqlParserOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;

use crate::args::Sql;
use crate::engine::{self, Engine};
use crate::print::Printer;
use crate::script::{Script, Statement};
use crate::shell;

pub async fn run(args: Sql) -> Result<()> {
    let syntax = engine::syntax(&args.session)?;
    let script = match (&args.command, &args.file) {
        (Some(sql), _) => Some(Script::parse(sql, syntax, 0)?),
        (_, Some(file)) => Some(Script::read(file, syntax)?),
        _ => None,
    };
    let mut runner = Runner {
        engine: Engine::open(&args.session, true).await?,
        printer: Printer::new(&args),
        is_stock: args.stock,
        has_state: args.session.state.is_some(),
    };
    let outcome = match script {
        Some(script) => runner.run(&script).await,
        None => shell::run(&mut runner).await,
    };
    if runner.has_state {
        // The queries have answered, so a store that is down does not fail them.
        let warper = &runner.engine.warper;
        warper.settle().await.ok();
        (warper.save().await).unwrap_or_else(|error| eprintln!("warning: {error}"));
    }
    outcome
}

/// Runs statements, and prints their rows.
pub struct Runner {
    pub engine: Engine,
    pub printer: Printer,
    is_stock: bool,
    has_state: bool,
}

impl Runner {
    pub fn syntax(&self) -> SqlParserOptions {
        self.ctx().copied_config().options().sql_parser.clone()
    }

    pub async fn run(&mut self, script: &Script) -> Result<()> {
        for statement in &script.statements {
            let started = Instant::now();
            (self.execute(statement).await).with_context(|| statement.place.clone())?;
            self.printer.finish(started.elapsed());
        }
        Ok(())
    }

    fn ctx(&self) -> &SessionContext {
        match self.is_stock {
            true => &self.engine.stock,
            false => &self.engine.ctx,
        }
    }

    /// A statement that has had no effect runs again if a late row of CSV changes a type.
    async fn execute(&mut self, statement: &Statement) -> Result<()> {
        loop {
            let plan = warper_sql::plan_statement(&self.ctx().state(), &statement.parsed).await?;
            let writes = matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_));
            self.printer.start();
            let Err(error) = self.execute_once(plan).await else {
                return Ok(());
            };
            let may_repeat = !writes && !self.printer.has_printed();
            (self.engine.recover(error, [statement], may_repeat)).await?;
        }
    }

    async fn execute_once(&mut self, plan: LogicalPlan) -> Result<()> {
        // A table that an earlier run made may now be nowhere but in the state.
        if let LogicalPlan::Ddl(DdlStatement::DropTable(drop)) = &plan
            && let TableReference::Bare { table } = &drop.name
            && self.has_state
            && !self.ctx().table_exist(drop.name.clone())?
            && self.engine.warper.forget(table).await?
        {
            eprintln!("{table} was only in the state, and has been removed from it");
            return Ok(());
        }
        if !self.is_stock {
            self.wait_for_warper(&plan).await?;
        }
        let rows = self.ctx().execute_logical_plan(plan).await?;
        self.printer.print(rows.execute_stream().await?).await
    }

    /// What Warper shows of itself, and what it saves, must not depend on how fast its thread is.
    async fn wait_for_warper(&self, plan: &LogicalPlan) -> Result<()> {
        let (state, warper) = (self.ctx().state(), &self.engine.warper);
        let explained = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
        if explained || plan.exists(|node| Ok(is_status_scan(node)))? {
            let queries = plan.inputs().into_iter().filter(|_| explained);
            let queries: Vec<_> = queries.flat_map(|query| state.optimize(query)).collect();
            warper.prepare(&state, &queries).await.ok();
        } else if self.has_state && !matches!(plan, LogicalPlan::Ddl(_)) {
            let queries = Vec::from_iter(state.optimize(plan));
            warper.recognise(&state, &queries).await.ok();
        }
        Ok(())
    }
}

fn is_status_scan(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table().starts_with("warper_"))
}
