//! DataFusion's SQL entry points, compiled once, and the reading of SQL files.
//!
//! The entry points are `async fn`s over a generic planner, so each crate that calls one optimises
//! its own copy of the planner, for minutes, at every rebuild. A boxed future keeps that copy here.
//!
//! This file has those entry points. `script` finds and reads SQL files, `dialect` parses them, and
//! `statement` gives each statement a number, a name and a role.

pub mod dialect;
pub mod script;
pub mod statement;

use datafusion::common::config::ConfigExtension;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, LogicalPlan, SetVariable, WriteOp};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use futures::future::BoxFuture;

/// [`SessionContext::sql`].
#[inline(never)]
pub fn sql<'a>(context: &'a SessionContext, sql: &'a str) -> BoxFuture<'a, Result<DataFrame>> {
    Box::pin(context.sql(sql))
}

/// [`SessionState::create_logical_plan`].
#[inline(never)]
pub fn plan<'a>(state: &'a SessionState, sql: &'a str) -> BoxFuture<'a, Result<LogicalPlan>> {
    Box::pin(state.create_logical_plan(sql))
}

/// [`SessionState::statement_to_plan`], on a copy of `statement`.
#[inline(never)]
pub fn plan_statement<'a>(
    state: &'a SessionState,
    statement: &Statement,
) -> BoxFuture<'a, Result<LogicalPlan>> {
    Box::pin(state.statement_to_plan(statement.clone()))
}

/// The plan of a query, of a prepared one with its parameters, or of the rows that an `INSERT`
/// would write. It changes nothing.
#[inline(never)]
pub fn plan_query<'a>(
    context: &'a SessionContext,
    statement: &'a Statement,
) -> BoxFuture<'a, Result<LogicalPlan>> {
    use LogicalPlan::{Analyze, Copy, Ddl, Dml, Explain};
    Box::pin(async move {
        let mut plan = plan_statement(&context.state(), statement).await?;
        if let LogicalPlan::Statement(logical_expr::Statement::Execute(_)) = plan {
            plan = (context.execute_logical_plan(plan).await?).into_unoptimized_plan();
        }
        match plan {
            Dml(dml) if matches!(dml.op, WriteOp::Insert(_)) => Ok(dml.input.as_ref().clone()),
            Analyze(_) | Copy(_) | Ddl(_) | Dml(_) | Explain(_) | LogicalPlan::Statement(_) => {
                plan_err!("it is not a query")
            }
            query => Ok(query),
        }
    })
}

/// Turns a `RESET` of a setting in `Options` into a `SET` to its default, because DataFusion resets
/// only its own settings.
pub fn with_reset_of<Options: ConfigExtension + Default>(plan: LogicalPlan) -> LogicalPlan {
    use logical_expr::Statement::{ResetVariable, SetVariable as Set};
    let LogicalPlan::Statement(ResetVariable(reset)) = &plan else {
        return plan;
    };
    if reset.variable.split('.').next() != Some(Options::PREFIX) {
        return plan;
    }
    let mut defaults = Options::default().entries().into_iter();
    let default = defaults.find(|entry| entry.key == reset.variable);
    // For an unknown setting, `SET` gives the error.
    LogicalPlan::Statement(Set(SetVariable {
        variable: reset.variable.clone(),
        value: default.and_then(|entry| entry.value).unwrap_or_default(),
    }))
}

/// An error's text without the body of an HTTP response. S3's response to a bad key or signature
/// quotes the key and the session token.
pub fn without_response_body(message: &str) -> &str {
    let Some(start) = message.find("Server returned") else {
        return message;
    };
    let status = "Server returned non-2xx status code: ";
    let from = start + status.len() * usize::from(message[start..].starts_with(status));
    let end = message[from..].find(':');
    end.map_or(message, |end| &message[..from + end])
}
