//! Joins and aggregates are the nodes that survive physical planning one for one, and in order.
//! So they tie the notes on a logical plan to the nodes of the physical one.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use foldhash::HashMap;
use warper_core::fingerprint;

use super::choices::JoinView;
use crate::analyse::Note;

/// A join or an aggregate, with the notes on its output and inputs.
#[derive(Clone, Debug)]
pub(crate) struct Landmark {
    pub(super) signature: u64,
    pub output: Note,
    pub inputs: Vec<Note>,
    /// Why the join runs as it does. Only `EXPLAIN` fills it.
    pub reasons: Vec<String>,
}

impl Landmark {
    pub fn of_logical(
        plan: &LogicalPlan,
        output: &Note,
        inputs: impl Iterator<Item = Note>,
    ) -> Option<Self> {
        match plan {
            LogicalPlan::Join(join) => Some(Self::of_join(join, output.clone(), inputs.collect())),
            LogicalPlan::Aggregate(aggregate) => Some(Self {
                signature: fingerprint(&(aggregate.group_expr.len(), aggregate.aggr_expr.len())),
                output: output.clone(),
                inputs: inputs.collect(),
                reasons: Vec::new(),
            }),
            _ => None,
        }
    }

    pub fn of_join(join: &Join, output: Note, inputs: Vec<Note>) -> Self {
        let name = |key: &Expr| match key {
            Expr::Column(column) => column.name.clone(),
            other => other.schema_name().to_string(),
        };
        let keys = join
            .on
            .iter()
            .flat_map(|(left, right)| [name(left), name(right)]);
        Self {
            signature: join_signature(join.join_type, keys),
            output,
            inputs,
            reasons: Vec::new(),
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.inputs.iter().chain([&self.output])
    }

    pub fn notes_mut(&mut self) -> impl Iterator<Item = &mut Note> {
        self.inputs.iter_mut().chain([&mut self.output])
    }
}

fn join_signature(join_type: JoinType, keys: impl Iterator<Item = impl AsRef<str>>) -> u64 {
    keys.fold(fingerprint(&join_type), |hash, key| {
        fingerprint(&(hash, key.as_ref()))
    })
}

/// The signature of a join, or of the stage of an aggregate that reads its input.
pub(super) fn signature(node: &dyn ExecutionPlan) -> Option<u64> {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let shape = (
            aggregate.group_expr().expr().len(),
            aggregate.aggr_expr().len(),
        );
        let reads_input = aggregate.mode().input_mode() == AggregateInputMode::Raw;
        return reads_input.then(|| fingerprint(&shape));
    }
    let join = JoinView::of(node)?;
    let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    let names = keys.map(|key| key.downcast_ref::<Column>().map_or("", Column::name));
    Some(join_signature(join.join_type, names))
}

/// Rewrites `plan` from the leaves up, giving each node its landmark if it has one.
///
/// Nodes of one signature are matched in order. If the plan has more or fewer of them than
/// expected, none is matched: a note on the wrong node would become a wrong label.
pub(super) fn rewrite_landmarks(
    plan: Arc<dyn ExecutionPlan>,
    landmarks: Vec<Landmark>,
    mut rewrite: impl FnMut(Arc<dyn ExecutionPlan>, Option<Landmark>) -> Result<Arc<dyn ExecutionPlan>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut expected = HashMap::<u64, (VecDeque<Landmark>, usize)>::default();
    for landmark in landmarks {
        expected
            .entry(landmark.signature)
            .or_default()
            .0
            .push_back(landmark);
    }
    plan.apply(|node| {
        if let Some((_, found)) = signature(node.as_ref()).and_then(|s| expected.get_mut(&s)) {
            *found += 1;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    expected.retain(|_, (landmarks, found)| landmarks.len() == *found);

    let rewritten = plan.transform_up(|node| {
        let landmark = signature(node.as_ref()).and_then(|s| expected.get_mut(&s)?.0.pop_front());
        let new = rewrite(Arc::clone(&node), landmark)?;
        let changed = !Arc::ptr_eq(&new, &node);
        Ok(Transformed::new_transformed(new, changed))
    });
    Ok(rewritten?.data)
}
