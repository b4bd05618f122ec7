use std::io::Write;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::arrow::{csv, json};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::args::{Format, Sql};
use crate::engine::Engine;
use crate::script::Script;

pub async fn run(args: Sql, interactive: bool) -> Result<()> {
    let script = match (&args.command, &args.file) {
        (Some(sql), _) => Some(Script::parse(sql)?),
        (_, Some(file)) => Some(Script::read(file)?),
        _ if interactive => None,
        _ => Some(Script::parse(&std::io::read_to_string(std::io::stdin())?)?),
    };
    let runner = Runner {
        engine: Engine::open(&args.session, true).await?,
        args: &args,
    };
    let outcome = match script {
        Some(script) => runner.run(script).await,
        None => runner.shell().await,
    };
    if args.session.state.is_some() {
        // The queries have answered, so a store that is down does not fail them.
        let warper = &runner.engine.warper;
        warper.settle().await.ok();
        warper
            .save()
            .await
            .unwrap_or_else(|error| eprintln!("warning: {error}"));
    }
    outcome
}

struct Runner<'a> {
    engine: Engine,
    args: &'a Sql,
}

impl Runner<'_> {
    fn ctx(&self) -> &SessionContext {
        if self.args.stock {
            &self.engine.stock
        } else {
            &self.engine.ctx
        }
    }

    async fn run(&self, script: Script) -> Result<()> {
        for statement in script.statements {
            self.execute(&statement.parsed)
                .await
                .context(statement.place)?;
        }
        Ok(())
    }

    async fn shell(&self) -> Result<()> {
        eprintln!("End a statement with a semicolon, and the shell with Ctrl-D.");
        let mut editor = DefaultEditor::new()?;
        let mut sql = String::new();
        loop {
            match editor.readline(if sql.is_empty() {
                "warper> "
            } else {
                "     -> "
            }) {
                Ok(line) => sql = format!("{sql}\n{line}").trim().to_owned(),
                Err(ReadlineError::Interrupted) => sql.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if sql.ends_with(';') {
                editor.add_history_entry(&sql)?;
                if let Err(error) = async { self.run(Script::parse(&sql)?).await }.await {
                    eprintln!("error: {}", crate::message(&error));
                }
                sql.clear();
            }
        }
    }

    async fn execute(&self, statement: &Statement) -> Result<()> {
        let state = self.ctx().state();
        let plan = warper_sql::plan_statement(&state, statement).await?;
        // A table that an earlier run made may now be nowhere but in the state.
        if let LogicalPlan::Ddl(DdlStatement::DropTable(drop)) = &plan
            && let TableReference::Bare { table } = &drop.name
            && self.args.session.state.is_some()
            && !self.ctx().table_exist(drop.name.clone())?
            && self.engine.warper.forget(table).await?
        {
            eprintln!("{table} was only in the state, and has been removed from it");
            return Ok(());
        }
        let shows_status = plan.exists(|node| Ok(is_status_scan(node)))?;

        // What Warper shows of itself must not depend on how fast its thread is.
        let explained = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
        if !self.args.stock && (explained || shows_status) {
            let queries = plan.inputs().into_iter().filter(|_| explained);
            let queries: Vec<_> = queries.flat_map(|query| state.optimize(query)).collect();
            self.engine.warper.prepare(&state, &queries).await.ok();
        }

        let mut batches = self
            .ctx()
            .execute_logical_plan(plan)
            .await?
            .execute_stream()
            .await?;
        let empty = RecordBatch::new_empty(batches.schema());
        if empty.num_columns() == 0 {
            return Ok(batches.try_for_each(async |_| Ok(())).await?);
        }
        let mut out = std::io::BufWriter::new(std::io::stdout());
        match self.args.format {
            Format::Table => {
                let mut all: Vec<_> = batches.try_collect().await?;
                all.push(empty);
                writeln!(out, "{}", pretty_format_batches(&all)?)?;
            }
            Format::Csv => {
                let mut writer = csv::Writer::new(&mut out);
                while let Some(batch) = batches.try_next().await? {
                    writer.write(&flatten(&batch)?)?;
                }
                writer.write(&flatten(&empty)?)?;
            }
            Format::Json => {
                let builder = json::WriterBuilder::new().with_explicit_nulls(true);
                let mut writer = builder.build::<_, json::writer::JsonArray>(&mut out);
                while let Some(batch) = batches.try_next().await? {
                    writer.write(&batch)?;
                }
                writer.finish()?;
                writeln!(out)?;
            }
        }
        Ok(out.flush()?)
    }
}

fn is_status_scan(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table().starts_with("warper_"))
}

/// CSV has no lists or structs, so they are written as text.
fn flatten(batch: &RecordBatch) -> Result<RecordBatch> {
    use datafusion::arrow::array::{ArrayRef, StringArray};
    use datafusion::arrow::util::display::ArrayFormatter;
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, column)| {
            if !column.data_type().is_nested() {
                return Ok((field.name(), column.clone()));
            }
            let formatter = ArrayFormatter::try_new(column, &Default::default())?;
            let text = (0..column.len()).map(|row| formatter.value(row).to_string());
            Ok((
                field.name(),
                std::sync::Arc::new(StringArray::from_iter_values(text)) as ArrayRef,
            ))
        });
    Ok(RecordBatch::try_from_iter(
        columns.collect::<Result<Vec<_>>>()?,
    )?)
}
