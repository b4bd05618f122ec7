use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use foldhash::{HashMap, HashSet};

use super::estimate_exec::Role;
use super::landmark::rewrite_landmarks;
use super::spread::spread_probe;
use super::{EstimateExec, Planning};
use crate::analyse::Note;
use crate::learn::Run;

type Plan = Arc<dyn ExecutionPlan>;

/// Wraps the outputs and inputs of landmarks, and the root.
pub(super) fn observe(plan: Plan, planning: &mut Planning) -> Result<Plan> {
    let spread = planning.choose_join_type && planning.memory_limit.is_none();
    if !planning.explain && planning.run.is_none() && !spread {
        return Ok(plan);
    }
    let mut observer = Observer {
        explain: planning.explain,
        run: planning.run.clone().map(Run::new),
        cuts: HashMap::default(),
    };
    let mut aggregate_output = None;
    let landmarks = std::mem::take(&mut planning.landmarks);
    let plan = rewrite_landmarks(plan, landmarks, |mut node, landmark| {
        let mut output = None;
        if let Some(landmark) = landmark {
            if spread {
                node = spread_probe(node, &landmark)?;
            }
            let inputs = node.children().into_iter().zip(landmark.inputs);
            let inputs = inputs.map(|(input, note)| observer.wrap_input(Arc::clone(input), note));
            let inputs = inputs.collect::<Result<_>>()?;
            node = replace_children_if_necessary(node, inputs)?;
            output = Some((landmark.output, landmark.reasons));
        }
        // An aggregate's output is that of its last stage.
        if let Some(stage) = node.downcast_ref::<AggregateExec>() {
            output = output.or(aggregate_output.take());
            if stage.mode().output_mode() != AggregateOutputMode::Final {
                aggregate_output = output.take();
            } else if stage.group_expr().is_empty() {
                output = None;
            }
        }
        match output {
            Some((note, reasons)) => observer.wrap(node, note, reasons, false),
            None => Ok(node),
        }
    })?;
    let root = std::mem::take(&mut planning.root);
    let root = if is_counted(&plan, &root) {
        Note {
            key: None,
            subject: None,
            ..root
        }
    } else {
        root
    };
    observer.wrap(plan, root, Vec::new(), true)
}

struct Observer {
    explain: bool,
    run: Option<Arc<Run>>,
    /// By node address. The node is kept, so that no other takes its address.
    cuts: HashMap<usize, (Plan, Arc<Cuts>)>,
}

/// What may keep rows from a node's output.
#[derive(Default)]
struct Cuts {
    limited: bool,
    /// The dynamic filters that are used at or below the node, but produced above it.
    filters: HashSet<Option<u64>>,
}

impl Observer {
    fn wrap_input(&mut self, input: Plan, note: Note) -> Result<Plan> {
        match is_counted(&input, &note) {
            true => Ok(input),
            false => self.wrap(input, note, Vec::new(), false),
        }
    }

    fn wrap(
        &mut self,
        node: Plan,
        note: Note,
        reasons: Vec<String>,
        is_root: bool,
    ) -> Result<Plan> {
        let mut counter = None;
        if let Some(run) = self.run.clone().filter(|_| is_root || note.key.is_some()) {
            let cuts = self.cuts(&node)?;
            counter = run.counter(&note, !cuts.limited && cuts.filters.is_empty(), is_root);
        }
        if counter.is_none() && !self.explain {
            return Ok(node);
        }
        Ok(EstimateExec::wrap(
            node,
            note,
            Role::Final { reasons, counter },
        ))
    }

    fn cuts(&mut self, node: &Plan) -> Result<Arc<Cuts>> {
        let address = Arc::as_ptr(node).addr();
        if let Some((_, cuts)) = self.cuts.get(&address) {
            return Ok(Arc::clone(cuts));
        }
        let aggregate = node.downcast_ref::<AggregateExec>();
        let mut cuts = Cuts {
            limited: node.fetch().is_some()
                || aggregate.is_some_and(|a| a.limit_options().is_some()),
            filters: HashSet::default(),
        };
        for child in node.children() {
            let below = self.cuts(child)?;
            cuts.limited |= below.limited;
            cuts.filters.extend(&below.filters);
        }
        node.apply_expressions(&mut |expr| {
            expr.apply(|part| {
                if part.is::<DynamicFilterPhysicalExpr>() {
                    cuts.filters.insert(part.expression_id());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        for filter in node.dynamic_expressions_produced() {
            cuts.filters.remove(&filter.expression_id());
        }
        let cuts = Arc::new(cuts);
        self.cuts
            .insert(address, (Arc::clone(node), Arc::clone(&cuts)));
        Ok(cuts)
    }
}

/// Whether the same rows are already counted further down.
fn is_counted(mut node: &Plan, note: &Note) -> bool {
    loop {
        if let Some(counted) = node.downcast_ref::<EstimateExec>() {
            return note.key.is_some() && counted.note.key == note.key;
        }
        match node.children()[..] {
            [input] => node = input,
            _ => return false,
        }
    }
}
