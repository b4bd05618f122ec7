use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use foldhash::HashMap;

use super::run::Cut;
use super::{Estimated, Run};
use crate::operator::{Plan, Wrapper};
use crate::plan::{AnnotatedNode, RowEstimate};

/// Adds `EstimateExec` nodes to one plan, bottom-up.
pub(crate) struct Observer {
    explain: bool,
    across_processes: bool,
    run: Option<Arc<Run>>,
    /// The estimate and the notes of a grouping whose final stage the walk has not reached yet.
    grouping: Option<(RowEstimate, Vec<String>)>,
    /// The ids of the key filters that the joins visited so far send.
    sent_keys: Vec<u64>,
    /// A cache by node address. It keeps each node alive, so that no other node reuses the address.
    pruning: HashMap<usize, (Plan, Arc<RowPruning>)>,
}

/// The limits and dynamic filters that may reduce a node's output.
#[derive(Default)]
struct RowPruning {
    limited: bool,
    /// The dynamic filters that are used at or below the node, but produced above it, each with
    /// the node that uses it.
    filters: Vec<(u64, Plan)>,
}

impl Observer {
    pub fn new(explain: bool, run: Option<Arc<Run>>) -> Self {
        Self {
            explain,
            across_processes: false,
            run,
            grouping: None,
            sent_keys: Vec::new(),
            pruning: HashMap::default(),
        }
    }

    /// Says whether the nodes may run in other processes.
    pub fn across_processes(mut self, across: bool) -> Self {
        self.across_processes = across;
        self
    }

    /// Wraps the inputs and the output of a join or a grouping.
    pub fn node(&mut self, mut node: Plan, annotation: Option<&AnnotatedNode>) -> Result<Plan> {
        let mut output = None;
        if let Some(annotation) = annotation {
            let inputs = node.children().into_iter().zip(&annotation.inputs);
            let inputs = inputs.map(|(input, rows)| match is_counted(input, rows) {
                true => Ok(Arc::clone(input)),
                false => self.wrap(Arc::clone(input), rows.clone(), Vec::new(), false),
            });
            let inputs = inputs.collect::<Result<_>>()?;
            node = replace_children_if_necessary(node, inputs)?;
            self.sent_keys.extend(&annotation.sent_keys);
            output = Some((annotation.output.clone(), annotation.reasons.clone()));
        }
        if let Some(stage) = node.downcast_ref::<AggregateExec>() {
            output = output.or(self.grouping.take());
            if stage.mode().output_mode() != AggregateOutputMode::Final {
                self.grouping = output.take();
            } else if stage.group_expr().is_empty() {
                output = None;
            }
        }
        match output {
            Some((rows, reasons)) => self.wrap(node, rows, reasons, false),
            None => Ok(node),
        }
    }

    /// Wraps the root, whose end is the end of the run.
    pub fn root(
        &mut self,
        plan: Plan,
        mut rows: RowEstimate,
        reasons: Vec<String>,
    ) -> Result<Plan> {
        if is_counted(&plan, &rows) {
            (rows.key, rows.subplan, rows.share) = (None, None, None);
        }
        self.wrap(plan, rows, reasons, true)
    }

    fn wrap(
        &mut self,
        node: Plan,
        rows: RowEstimate,
        reasons: Vec<String>,
        is_root: bool,
    ) -> Result<Plan> {
        // On a cluster, count below the merge. A counter above it would force a broadcast build
        // side through one task on its way to all the others.
        if self.across_processes && node.is::<CoalescePartitionsExec>() && node.fetch().is_none() {
            let input = self.wrap(Arc::clone(node.children()[0]), rows, reasons, is_root)?;
            return replace_children_if_necessary(node, vec![input]);
        }
        let mut counter = None;
        if (is_root || rows.key.is_some())
            && let Some(run) = self.run.clone()
        {
            let pruning = self.pruning(&node)?;
            let filters = pruning.filters.iter();
            let open = filters.filter(|(id, _)| !self.sent_keys.contains(id));
            let users = open.map(|(_, user)| Arc::clone(user));
            let cut = match pruning.limited {
                true => Cut::Limit,
                false => Cut::Filters(users.collect()),
            };
            counter = run.counter(&rows, cut, is_root);
        }
        if counter.is_none() && !self.explain {
            return Ok(node);
        }
        Estimated {
            rows,
            reasons,
            counter,
            counts_in_metrics: self.across_processes,
        }
        .around(node)
    }

    #[recursive::recursive]
    fn pruning(&mut self, node: &Plan) -> Result<Arc<RowPruning>> {
        let address = Arc::as_ptr(node).addr();
        if let Some((_, pruning)) = self.pruning.get(&address) {
            return Ok(Arc::clone(pruning));
        }
        let aggregate = node.downcast_ref::<AggregateExec>();
        let mut pruning = RowPruning {
            limited: node.fetch().is_some()
                || aggregate.is_some_and(|a| a.limit_options().is_some()),
            filters: Vec::new(),
        };
        for child in node.children() {
            let below = self.pruning(child)?;
            pruning.limited |= below.limited;
            pruning.filters.extend_from_slice(&below.filters);
        }
        let own = dynamic_filters_in(node.as_ref())?.into_iter();
        (pruning.filters).extend(own.map(|id| (id, Arc::clone(node))));
        for filter in node.dynamic_expressions_produced() {
            (pruning.filters).retain(|(id, _)| Some(*id) != filter.expression_id());
        }
        let pruning = Arc::new(pruning);
        self.pruning
            .insert(address, (Arc::clone(node), Arc::clone(&pruning)));
        Ok(pruning)
    }
}

/// The ids of the dynamic filters in a node's own expressions.
pub(super) fn dynamic_filters_in(node: &dyn ExecutionPlan) -> Result<Vec<u64>> {
    let mut ids = Vec::new();
    node.apply_expressions(&mut |expr| {
        expr.apply(|part| {
            ids.extend(part.expression_id());
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(ids)
}

/// Whether the same rows are already counted further down.
fn is_counted(mut node: &Plan, rows: &RowEstimate) -> bool {
    loop {
        if let Some(counted) = Estimated::of(node.as_ref()) {
            return rows.key.is_some() && counted.wrapper.rows.key == rows.key;
        }
        match node.children()[..] {
            [input] => node = input,
            _ => return false,
        }
    }
}
