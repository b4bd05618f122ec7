use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

use super::choice::Chooser;
use super::passes;
use super::positions::{Positions, has_position};
use super::statement::{Root, Statement, replace_root};
use crate::observe::Estimated;
use crate::operator::{Plan, Wrapper, is_window};
use crate::plan::{AnnotatedInput, marker_of};

type Rules = Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>;

/// Inserts Warper's three rules into `rules`, and removes any earlier copies of them.
pub(crate) fn with_our_rules(rules: &[Arc<dyn PhysicalOptimizerRule + Send + Sync>]) -> Rules {
    let rule = |name, rewrite| Arc::new(Rule { name, rewrite }) as _;
    let mut rules = rules.to_vec();
    rules.retain(|rule| !(rule.as_ref() as &dyn Any).is::<Rule>());
    let stock = rules
        .iter()
        .position(|rule| rule.name() == "join_selection");
    rules.insert(stock.map_or(0, |at| at + 1), rule("warper_joins", choose));
    rules.insert(0, rule("warper_attach", attach));
    rules.push(rule("warper_finish", finish));
    rules
}

#[derive(Debug)]
struct Rule {
    name: &'static str,
    rewrite: fn(Plan, &dyn PhysicalOptimizerContext) -> Result<Plan>,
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
        (self.rewrite)(plan, context)
    }

    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn attach(plan: Plan, _: &dyn PhysicalOptimizerContext) -> Result<Plan> {
    let attached = plan.transform_up(|node| {
        let new = if let Some((input, below)) = marker_of::<AnnotatedInput>(node.as_ref()) {
            AnnotatedInput::clone(input).around(Arc::clone(below))?
        } else if let Some((statement, below)) = marker_of::<Statement>(node.as_ref()) {
            let root = Root {
                statement: Arc::clone(statement),
                positions: Arc::default(),
                chose: false,
                replaced: false,
                reasons: Vec::new(),
            };
            root.around(Arc::clone(below))?
        } else if let Some(counter) = Estimated::of(node.as_ref()) {
            // This counter is from a plan that a table provider has made. The outer plan may cut
            // that plan's rows short, so the counter is removed.
            Arc::clone(&counter.input)
        } else if node.is::<ScalarSubqueryExec>() {
            lift::<Root>(&node)?
        } else if node.children().len() == 1
            && !has_position(node.as_ref())
            && !is_window(node.as_ref())
        {
            // DataFusion may have put this node between a join and its marker, to compute the join
            // keys.
            lift::<AnnotatedInput>(&node)?
        } else {
            return Ok(Transformed::no(node));
        };
        let changed = !Arc::ptr_eq(&new, &node);
        Ok(Transformed::new_transformed(new, changed))
    });
    Ok(attached?.data)
}

/// If the first input of `node` is a `W`, moves that wrapper above `node`.
fn lift<W: Wrapper>(node: &Plan) -> Result<Plan> {
    let mut inputs: Vec<_> = node.children().into_iter().cloned().collect();
    let Some((wrapper, below)) =
        W::of(inputs[0].as_ref()).map(|w| (w.wrapper.clone(), Arc::clone(&w.input)))
    else {
        return Ok(Arc::clone(node));
    };
    inputs[0] = below;
    wrapper.around(replace_children_if_necessary(Arc::clone(node), inputs)?)
}

fn choose(plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
    let Some(root) = find_root(&plan)? else {
        return Ok(plan);
    };
    let mut chooser = Chooser::new(&root.statement, context);
    let (plan, annotations) = chooser.walk(plan, f64::INFINITY)?;
    let root = Root {
        positions: Arc::new(Positions::new(&plan, annotations)?),
        chose: chooser.chose,
        replaced: chooser.replaced,
        reasons: chooser.reasons,
        statement: Arc::clone(&root.statement),
    };
    replace_root(plan, |query| root.around(query))
}

fn finish(plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
    match find_root(&plan)? {
        Some(root) => passes::finish(plan, &root, context),
        None => Ok(plan),
    }
}

fn find_root(plan: &Plan) -> Result<Option<Root>> {
    let mut found = None;
    plan.apply(|node| {
        found = Root::of(node.as_ref()).map(|root| root.wrapper.clone());
        Ok(if found.is_some() {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(found)
}
