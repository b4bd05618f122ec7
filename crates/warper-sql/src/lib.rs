//! DataFusion's SQL entry points, compiled once, and the reading of SQL files.
//!
//! The entry points are `async fn`s over a generic planner, so each crate that calls one optimises its own
//! copy of the planner, for minutes, at every rebuild. A boxed future keeps that copy here.

pub mod dialect;
pub mod script;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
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
