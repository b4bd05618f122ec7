use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::display::{PlanType, StringifiedPlan, ToStringifiedPlan};
use datafusion::common::format::ExplainFormat;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;

use crate::operator::Plan;
use crate::plan::unmarked;
use crate::rewrite::map_inputs;

/// The statement that `plan` explains, if it does.
pub(super) fn explained(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Explain(explain) => Some(&explain.plan),
        LogicalPlan::Analyze(analyze) => Some(&analyze.input),
        _ => None,
    }
}

/// `statement`, inside the `EXPLAIN` that `original` may be.
pub(super) fn in_place_of(original: &LogicalPlan, statement: LogicalPlan) -> Result<LogicalPlan> {
    let mut statement = Some(statement);
    let explain = match explained(original) {
        Some(_) => map_inputs(original, |_| Ok(statement.take()))?,
        None => None,
    };
    Ok(explain.or(statement).unwrap_or_else(|| original.clone()))
}

/// The result of `EXPLAIN`, with its logical plan as it was before it was marked.
pub(super) fn without_markers(planned: Plan, marked: LogicalPlan) -> Result<Plan> {
    let (Some(result), LogicalPlan::Explain(explain)) =
        (planned.downcast_ref::<ExplainExec>(), marked)
    else {
        return Ok(planned);
    };
    let plan = unmarked(Arc::unwrap_or_clone(explain.plan))?;
    let shown = result.stringified_plans().iter().map(|shown| {
        let kind = shown.plan_type.clone();
        match (&kind, &explain.explain_format) {
            (PlanType::FinalLogicalPlan, ExplainFormat::PostgresJSON) => {
                StringifiedPlan::new(kind, plan.display_pg_json().to_string())
            }
            (PlanType::FinalLogicalPlan, ExplainFormat::Graphviz) => {
                StringifiedPlan::new(kind, plan.display_graphviz().to_string())
            }
            (PlanType::FinalLogicalPlan, _) => plan.to_stringified(kind),
            _ => shown.clone(),
        }
    });
    Ok(Arc::new(ExplainExec::new(
        result.schema(),
        shown.collect(),
        result.verbose(),
    )))
}
