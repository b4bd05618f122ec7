use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use datafusion::common::TableReference;
use datafusion::common::config::SqlParserOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SendableRecordBatchStream as Batches;
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use datafusion_warper::WarperOptions;
use futures::{StreamExt, TryStreamExt, stream};
use warper_sql::statement::{Script, Statement};

use crate::args::{Format, Sql};
use crate::engine::Engine;
use crate::print::Printer;

/// How long a status function waits for the sketches that are being made.
const STATUS_WAIT: Duration = Duration::from_millis(750);

enum Attempt {
    Done,
    /// A table was opened again, so the statement must be planned again.
    Reopened,
}

/// Runs statements, and prints their rows.
pub struct Executor {
    pub engine: Engine,
    pub printer: Printer,
    is_stock: bool,
    has_state: bool,
}

impl Executor {
    pub async fn open(args: &Sql) -> Result<Self> {
        Ok(Self {
            engine: Engine::open(&args.session, true).await?,
            printer: Printer::new(args),
            is_stock: args.stock,
            has_state: args.session.state.is_some(),
        })
    }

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
        if self.is_stock {
            &self.engine.stock
        } else {
            &self.engine.ctx
        }
    }

    /// Runs a statement. A late row of a large CSV file can change a column's type, and the
    /// statement must then start again. So it has no visible effect until it has ended or all rows
    /// have been checked.
    async fn execute(&mut self, statement: &Statement) -> Result<()> {
        loop {
            self.printer.start();
            match self.attempt(statement).await {
                Ok(Attempt::Done) => return Ok(()),
                Ok(Attempt::Reopened) => {}
                Err(error) => self.engine.recover(error, [statement]).await?,
            }
        }
    }

    async fn attempt(&mut self, statement: &Statement) -> Result<Attempt> {
        let plan = warper_sql::plan_statement(&self.ctx().state(), &statement.parsed).await?;
        let unchecked = self.engine.partly_checked([statement]).await?;
        if !unchecked.is_empty() && plan.exists(|node| Ok(cannot_be_repeated(node)))? {
            self.engine.check_whole(unchecked).await?;
            return Ok(Attempt::Reopened);
        }
        let plan = warper_sql::with_reset_of::<WarperOptions>(plan);
        let Some(mut batches) = self.start(plan).await? else {
            return Ok(Attempt::Done);
        };
        // `Format::Table` prints nothing until the result is complete, so it needs no read-ahead.
        if !unchecked.is_empty() && self.printer.format != Format::Table {
            let has_ended;
            (batches, has_ended) = read_ahead(batches).await?;
            if !has_ended && self.engine.check_whole(unchecked).await? {
                return Ok(Attempt::Reopened);
            }
        }
        self.printer.print(batches).await?;
        Ok(Attempt::Done)
    }

    /// Starts a plan. Returns `None` if the statement was handled here and not by DataFusion.
    async fn start(&self, plan: LogicalPlan) -> Result<Option<Batches>> {
        // A table that an earlier run created may exist only in Warper's saved state.
        if let LogicalPlan::Ddl(DdlStatement::DropTable(drop)) = &plan
            && let TableReference::Bare { table } = &drop.name
            && self.has_state
            && !self.ctx().table_exist(drop.name.clone())?
            && self.engine.warper.forget(table).await?
        {
            eprintln!("{table} was only in the state, and has been removed from it");
            return Ok(None);
        }
        if !self.is_stock {
            self.wait_for_warper(&plan).await?;
        }
        let rows = self.ctx().execute_logical_plan(plan).await?;
        Ok(Some(rows.execute_stream().await?))
    }

    /// Waits for Warper's background work where needed, so that `EXPLAIN`, the status functions and
    /// the saved state do not depend on how fast that work is.
    async fn wait_for_warper(&self, plan: &LogicalPlan) -> Result<()> {
        let (state, warper) = (self.ctx().state(), &self.engine.warper);
        if matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) {
            let queries = plan.inputs().into_iter();
            let queries: Vec<_> = queries.flat_map(|query| state.optimize(query)).collect();
            warper.prepare(&state, &queries).await.ok();
        } else if plan.exists(|node| Ok(is_status_scan(node)))? {
            let sketched = tokio::time::timeout(STATUS_WAIT, warper.prepare(&state, &[]));
            if sketched.await.is_err() {
                eprintln!("Warper is still sketching tables; this is what it knows so far");
            }
        } else if self.has_state && !matches!(plan, LogicalPlan::Ddl(_)) {
            let queries = Vec::from_iter(state.optimize(plan));
            warper.recognise(&state, &queries).await.ok();
        }
        Ok(())
    }
}

/// Whether the node writes, or keeps its tables for later statements.
fn cannot_be_repeated(node: &LogicalPlan) -> bool {
    matches!(
        node,
        LogicalPlan::Dml(_)
            | LogicalPlan::Copy(_)
            | LogicalPlan::Ddl(DdlStatement::CreateView(_))
            | LogicalPlan::Statement(logical_expr::Statement::Prepare(_))
    )
}

/// Computes the first batches ahead. Returns a stream of all batches, and whether the input has
/// already ended.
async fn read_ahead(batches: Batches) -> Result<(Batches, bool)> {
    /// Enough for any result that a person reads.
    const ROWS: usize = 10_000;
    let (schema, mut rest) = (batches.schema(), batches.fuse());
    let (mut first, mut rows) = (Vec::new(), 0);
    while rows <= ROWS
        && let Some(batch) = rest.try_next().await?
    {
        rows += batch.num_rows();
        first.push(Ok(batch));
    }
    let all = RecordBatchStreamAdapter::new(schema, stream::iter(first).chain(rest));
    Ok((Box::pin(all), rows <= ROWS))
}

fn is_status_scan(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table().starts_with("warper_"))
}
