use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_optimizer::optimizer::ConfigOnlyContext;
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use warper_core::fingerprint;

use super::choose::Chooser;
use super::key_filters::add_key_filters;
use super::order_use::OrderUse;
use super::positions::{Positions, has_position, rewrite_by_position};
use super::statement::{Root, Statement};
use super::{guards, memory, range, spread, top_k};
use crate::fallback::{Retrying, joins_end_first};
use crate::observe::{Estimated, Observer};
use crate::operator::{Plan, Wrapper, plan_choices};
use crate::plan::{AnnotatedInput, Retry, marker_of};

type Rules = Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>;

/// `rules`, with ours in their places.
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
            };
            root.around(Arc::clone(below))?
        } else if let Some(counter) = Estimated::of(node.as_ref()) {
            // It is in a plan that a provider has made, whose rows this plan may cut short.
            Arc::clone(&counter.input)
        } else if node.is::<ScalarSubqueryExec>() {
            lift::<Root>(&node)?
        } else if node.children().len() == 1 && !has_position(node.as_ref()) {
            // DataFusion has put it below a join, to compute the keys.
            lift::<AnnotatedInput>(&node)?
        } else {
            return Ok(Transformed::no(node));
        };
        let changed = !Arc::ptr_eq(&new, &node);
        Ok(Transformed::new_transformed(new, changed))
    });
    Ok(attached?.data)
}

/// Moves a `W` on the first input of `node` above it.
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
        statement: Arc::clone(&root.statement),
    };
    replace_root(plan, |query| root.around(query))
}

fn finish(mut plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
    let Some(root) = find_root(&plan)? else {
        return Ok(plan);
    };
    let statement = root.statement.as_ref();
    let mut annotations = root.positions.annotations(&plan)?;
    let order_use = OrderUse::new(&plan, statement.sorted)?;
    let shares = memory::shares(&plan, statement, &mut annotations, &order_use)?;
    let filtered = add_key_filters(&plan, statement, &mut annotations, context.config_options())?;
    let mut chose = statement.rewritten || root.chose || filtered.is_some();
    plan = filtered.unwrap_or(plan);
    let explain = statement.explain.is_some();
    let is_split = statement.split.is_some();
    let mut observer = Observer::new(explain, statement.run.clone()).across_processes(is_split);
    let may_spread = statement.choices.algorithm && !statement.memory.is_limited;
    let mut top_k_reasons = Vec::new();
    plan = rewrite_by_position(plan, |mut node, position| {
        if let Some((batches, reason)) = top_k::batch_top_k(&node, statement, context)? {
            top_k_reasons.push(reason);
            return Ok(batches);
        }
        let annotation = position.and_then(|at| annotations[at].as_mut());
        if let Some(range) = range::range_join(&node, annotation, statement)? {
            (node, chose) = (range, true);
        }
        let annotation = position.and_then(|at| annotations[at].as_ref());
        if let Some(annotation) = annotation.filter(|node| may_spread && !node.kept) {
            node = spread::spread_probe(node, annotation)?;
        }
        node = guards::guard_finished(node, is_split)?;
        if let Some(options) = position.and_then(|at| shares.get(&at)) {
            node = memory::spilling(&node, *options)?;
        }
        observer.node(node, annotation)
    })?;

    plan = replace_root(plan, |mut query| {
        if let Some(limit) = statement.memory.limit {
            let reserve = context
                .config_options()
                .execution
                .sort_spill_reservation_bytes;
            query = guards::guard_reserve(query, reserve, limit)?;
        }
        // A cluster merges the partitions, and so sends the first row of any.
        let sent = match is_split {
            true => Arc::new(CoalescePartitionsExec::new(Arc::clone(&query))),
            false => Arc::clone(&query),
        };
        if statement.retry == Retry::Always && chose && !joins_end_first(&sent) {
            statement.sends_rows_early.store(true, SeqCst);
        }
        let differs = chose || root.replaced || !shares.is_empty();
        let fallback = statement.fallback.as_ref();
        let fallback = fallback.filter(|_| differs && !query.boundedness().is_unbounded());
        let retrying = fallback.map(|fallback| {
            let choices = (chose && fallback.may_try).then(|| fingerprint(&plan_choices(&query)));
            Retrying::new(Arc::clone(fallback), choices, order_use.of_root)
        });
        match (&statement.split, retrying) {
            (Some(split), retrying) if !split.is_only_shown => split.hand_over(query, retrying),
            (_, Some(retrying)) => retrying.around(query),
            (_, None) => Ok(query),
        }
    })?;
    match statement.explain.clone() {
        Some((rows, reasons)) => observer.root(plan, rows, [reasons, top_k_reasons].concat()),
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

/// Replaces the root node, given the query below it.
fn replace_root(plan: Plan, replace: impl FnOnce(Plan) -> Result<Plan>) -> Result<Plan> {
    let mut replace = Some(replace);
    let replaced = plan.transform_down(|node| {
        match Root::of(node.as_ref()).and_then(|root| Some((root, replace.take()?))) {
            Some((root, replace)) => {
                let new = replace(Arc::clone(&root.input))?;
                Ok(Transformed::new(new, true, TreeNodeRecursion::Jump))
            }
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(replaced?.data)
}
