use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use super::estimate_exec::Role;
use super::landmark::{rewrite_landmarks, signature};
use super::{EstimateExec, Landmark, PLANNING, Planning, decide, observe, spill};

type Plan = Arc<dyn ExecutionPlan>;
type Rules = Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>;

/// `rules`, with ours in their places.
pub(crate) fn with_our_rules(rules: &[Arc<dyn PhysicalOptimizerRule + Send + Sync>]) -> Rules {
    let rule = |name, rewrite: Rewrite| Arc::new(Rule { name, rewrite }) as _;
    let mut rules = rules.to_vec();
    rules.retain(|rule| !(rule.as_ref() as &dyn Any).is::<Rule>());
    if let Some(at) = rules.iter().position(|r| r.name() == "join_selection") {
        let after = [rule("warper_joins", choose), rule("warper_detach", detach)];
        rules.splice(at + 1..at + 1, after);
        rules.insert(at, rule("warper_attach", attach));
    } else {
        tracing::error!("the session has no join_selection rule, so Warper only orders joins");
    }
    rules.push(rule("warper_observe", |plan, planning, _| {
        observe::observe(plan, planning)
    }));
    rules
}

type Rewrite = fn(Plan, &mut Planning, &dyn PhysicalOptimizerContext) -> Result<Plan>;

/// A rule that acts only on queries that came through our planner.
#[derive(Debug)]
struct Rule {
    name: &'static str,
    rewrite: Rewrite,
}

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.optimize_with_context(plan, &ConfigOnlyContext::new(config))
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        let rewritten = PLANNING.try_with(|planning| {
            let mut planning = planning.borrow_mut();
            Some((self.rewrite)(
                Arc::clone(&plan),
                planning.as_mut()?,
                context,
            ))
        });
        rewritten.ok().flatten().unwrap_or(Ok(plan))
    }

    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn attach(plan: Plan, planning: &mut Planning, _: &dyn PhysicalOptimizerContext) -> Result<Plan> {
    if !planning.has_joins() {
        return Ok(plan);
    }
    let landmarks = std::mem::take(&mut planning.landmarks);
    rewrite_landmarks(plan, landmarks, |node, landmark| {
        let Some(landmark) = landmark.map(Arc::new) else {
            return Ok(node);
        };
        // A wrong estimate must not make a join that cannot spill build on its large side.
        let may_fail = planning.memory_limit.is_some() && !spill::can_spill(node.as_ref());
        let role = Role::Input {
            served: planning.choose_build_side && !may_fail,
            landmark: Arc::clone(&landmark),
        };
        let inputs = node.children().into_iter().zip(&landmark.inputs);
        let inputs = inputs
            .map(|(input, note)| EstimateExec::wrap(Arc::clone(input), note.clone(), role.clone()));
        let inputs = inputs.collect();
        replace_children_if_necessary(node, inputs)
    })
}

fn choose(
    plan: Plan,
    planning: &mut Planning,
    context: &dyn PhysicalOptimizerContext,
) -> Result<Plan> {
    let plan = plan
        .transform_up(|node| decide::decide(node, planning, context))?
        .data;
    let plan = plan
        .transform_up(|node| crate::similarity::choose_join(node, planning, context))?
        .data;
    spill::share_memory(plan, planning, context)
}

/// Notes the landmarks again, since joins may have swapped their sides.
fn detach(plan: Plan, planning: &mut Planning, _: &dyn PhysicalOptimizerContext) -> Result<Plan> {
    let detached = plan.transform_up(|node| {
        let Some((tags, landmark)) = EstimateExec::inputs_of(node.as_ref()) else {
            return Ok(Transformed::no(node));
        };
        planning
            .landmarks
            .extend(signature(node.as_ref()).map(|signature| Landmark {
                signature,
                inputs: tags.iter().map(|tag| tag.note.clone()).collect(),
                ..landmark.clone()
            }));
        let inputs = tags.iter().map(|tag| Arc::clone(&tag.input)).collect();
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    });
    Ok(detached?.data)
}

impl Planning {
    fn has_joins(&self) -> bool {
        self.landmarks
            .iter()
            .any(|landmark| landmark.inputs.len() > 1)
    }
}
