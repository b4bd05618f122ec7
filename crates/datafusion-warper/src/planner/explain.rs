use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::display::{PlanType, StringifiedPlan, ToStringifiedPlan};
use datafusion::common::format::ExplainFormat;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;

use super::admit::{Request, explained};
use super::decide::Decisions;
use crate::cost::planning_cost;
use crate::operator::Plan;
use crate::plan::{Change, unmarked};
use crate::rewrite::map_inputs;
use crate::stages::Analysis;

/// Wraps `statement` in the `EXPLAIN` of `original`, if `original` is an `EXPLAIN`.
pub(super) fn in_place_of(original: &LogicalPlan, statement: LogicalPlan) -> Result<LogicalPlan> {
    let mut statement = Some(statement);
    let explain = match explained(original) {
        Some(_) => map_inputs(original, |_| Ok(statement.take()))?,
        None => None,
    };
    Ok(explain.or(statement).unwrap_or_else(|| original.clone()))
}

/// Removes Warper's markers from the logical plan that an `EXPLAIN` shows.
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

impl Request<'_> {
    /// What `EXPLAIN` says of the whole statement.
    pub fn reasons(&self, analysis: &Analysis, decisions: &Decisions) -> Vec<String> {
        let changes = analysis.changes.iter();
        let mut reasons: Vec<_> = changes
            .map(|change| format!("{}=[{}]", change.kind.names().0, describe(change)))
            .collect();
        let switches = [
            (self.options.join_order, "order", "join_order"),
            (
                self.options.outer_join_order,
                "outer joins",
                "outer_join_order",
            ),
            (self.options.build_side, "sides", "build_side"),
            (self.options.join_type, "algorithms", "join_type"),
        ];
        let off = switches
            .into_iter()
            .filter(|(on, ..)| !on && self.joins > 0);
        reasons.extend(
            off.map(|(_, what, name)| {
                format!("kept=[DataFusion's {what}: warper.{name} is false]")
            }),
        );
        if decisions.counts.is_some() {
            reasons
                .push("counts=[from a plan of this statement that outgrew its estimates]".into());
        } else if let Some(is_small) = self.may_spare(&decisions.snapshot)
            && self.shape.is_cheap(planning_cost(self.joins), is_small)
        {
            reasons.push(
                "kept=[DataFusion's plan when it runs: its joins take less time than their choices would]"
                    .into(),
            );
        }
        match self.why_as_written(decisions.verdict) {
            Some(why) if self.joins > 0 => {
                reasons.push(format!("kept=[DataFusion's order: {why}]"))
            }
            None if self.joins > 1 && reasons.is_empty() => {
                reasons.push("order=[as written: no order that is allowed and has estimates is clearly cheaper]".into());
            }
            _ => {}
        }
        reasons
    }
}

pub(super) fn describe(change: &Change) -> String {
    let Change {
        written,
        chosen,
        gain,
        ..
    } = change;
    match *gain == 1.0 {
        true => format!("{written} to {chosen}"),
        false => format!("{written} to {chosen}, estimated {gain:.1} times cheaper"),
    }
}
