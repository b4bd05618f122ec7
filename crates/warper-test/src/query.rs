//! What a suite runs.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser;
use itertools::Itertools;
use warper_sql::statement::Statement;

use crate::error::{Result, TestError};
use crate::limits::Limits;

/// A name must fit a line of a report.
const MAX_NAME_CHARS: usize = 200;

pub(crate) enum Step {
    Query(Query),
    /// Runs once, for its effect.
    SetUp(Statement),
}

impl Step {
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query) => Some(query),
            Self::SetUp(_) => None,
        }
    }
}

pub(crate) struct Query {
    pub name: String,
    /// Its place among the statements, from 1.
    pub number: usize,
    pub source: QuerySource,
    pub limits: Limits,
}

#[derive(Clone)]
pub(crate) enum QuerySource {
    Sql(Arc<parser::Statement>),
    Plan(Arc<LogicalPlan>),
}

impl Query {
    pub fn of(statement: &Statement, number: usize) -> Result<Self> {
        let limits = statement.notes("limits").join(",").parse();
        let invalid = |why| TestError::Invalid(format!("{}: {why}", statement.place));
        Ok(Self {
            name: statement.name.clone(),
            number,
            source: QuerySource::Sql(Arc::clone(&statement.parsed)),
            limits: limits.map_err(invalid)?,
        })
    }
}

impl QuerySource {
    pub async fn plan(&self, ctx: &SessionContext) -> Result<LogicalPlan, DataFusionError> {
        match self {
            Self::Sql(statement) => warper_sql::plan_query(ctx, statement).await,
            Self::Plan(plan) => Ok(plan.as_ref().clone()),
        }
    }
}

/// Checks that the names are valid and unique, since a baseline finds each query by its name.
pub(crate) fn check_names(steps: &[Step]) -> Result<()> {
    let queries = steps.iter().filter_map(Step::query);
    let is_unfit = |name: &str| {
        name.trim().is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.contains(char::is_control)
    };
    let why = if let Some(query) = queries.clone().find(|query| is_unfit(&query.name)) {
        let number = query.number;
        format!(
            "query {number} needs a name of 1 to {MAX_NAME_CHARS} characters, on one line and without tabs"
        )
    } else if let Some(name) = queries.clone().map(|query| &query.name).duplicates().next() {
        format!("two queries are named `{name}`; give each its own name, as with `-- name:`")
    } else if queries.count() == 0 {
        "the suite has no query".into()
    } else {
        return Ok(());
    };
    Err(TestError::Invalid(why))
}
