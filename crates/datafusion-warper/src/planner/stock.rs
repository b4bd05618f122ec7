use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use futures::future::{BoxFuture, FutureExt};

use crate::cluster::cluster_of;
use crate::compat::declared_cte;
use crate::fallback::Purpose;
use crate::operator::Plan;
use crate::physical::{Choices, Memory, Split, Statement, with_stand_ins};
use crate::plan::{Retry, marked};
use crate::rewrite::map_inputs;
use crate::warper::{costs_of, memory_of};

/// The part of `statement` that gives rows, which is below its sink if it writes. Other statements
/// that change a table give their input to its provider, and have none.
pub(super) fn query_of(statement: &LogicalPlan) -> Option<&LogicalPlan> {
    match statement {
        LogicalPlan::Dml(dml) => matches!(dml.op, WriteOp::Insert(_)).then_some(&dml.input),
        LogicalPlan::Copy(copy) => Some(&copy.input),
        query => Some(query),
    }
}

/// `plan` with a marker for the rules on its query.
pub(super) fn marked_root(plan: LogicalPlan, statement: &Arc<Statement>) -> Result<LogicalPlan> {
    let mark = |query: &LogicalPlan| marked(query.clone(), Arc::clone(statement));
    match query_of(&plan) {
        None => Ok(plan),
        Some(query) if std::ptr::eq(query, &plan) => mark(query),
        Some(_) => Ok(map_inputs(&plan, |query| mark(query).map(Some))?.unwrap_or(plan)),
    }
}

/// Whether the order of a query's rows is its own choice.
pub(super) fn is_sorted(mut query: &LogicalPlan) -> bool {
    loop {
        query = match (query, &query.inputs()[..]) {
            (LogicalPlan::Sort(_), _) => return true,
            (LogicalPlan::Aggregate(_), _) => return false,
            (_, [_, rest]) if declared_cte(query).is_some() => rest,
            (_, [input]) => input,
            _ => return false,
        }
    }
}

/// What the rules are told to leave DataFusion's plan of `query` as it is, but for their guards.
pub(super) fn stock_statement(query: &LogicalPlan, session: &dyn Session) -> Statement {
    Statement {
        choices: Choices::default(),
        costs: costs_of(session),
        memory: Memory {
            spills: false,
            ..memory_of(session)
        },
        retry: Retry::BeforeFirstRow,
        fallback: None,
        rewritten: false,
        sorted: is_sorted(query),
        vectors: Arc::default(),
        run: None,
        explain: None,
        split: cluster_of(session).map(|_| Split::default()),
        sends_rows_early: false.into(),
    }
}

/// Plans `query` when called. It is the optimized plan that ours came from, so `now()` is the same.
pub(super) fn stock_planner(
    query: &LogicalPlan,
    session: &SessionState,
    inner: &Arc<dyn QueryPlanner + Send + Sync>,
    ours: (Choices, Memory),
) -> impl Fn(Purpose) -> BoxFuture<'static, Result<Plan>> + use<> {
    let held = Arc::new((query.clone(), session.clone(), Arc::clone(inner)));
    move |purpose| {
        let held = Arc::clone(&held);
        let planned = async move {
            let (query, session, inner) = held.as_ref();
            let mut statement = stock_statement(query, session);
            if purpose == Purpose::Trial {
                (statement.choices.similarity_join, statement.memory) =
                    (ours.0.similarity_join, ours.1);
            }
            let plan = marked(query.clone(), Arc::new(statement))?;
            with_stand_ins(inner.create_physical_plan(&plan, session).await?)
        };
        planned.boxed()
    }
}
