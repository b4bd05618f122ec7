//! A node of ours between two of DataFusion's would keep some rules from their work. Those rules
//! add, remove and swap no join or grouping, so it is enough to count these from the leaves up.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};

use crate::operator::{JoinView, Plan};
use crate::plan::AnnotatedNode;

#[derive(Debug, PartialEq)]
enum Shape {
    Join(JoinType, usize),
    /// The stage of a grouping that reads its input.
    Grouping,
}

fn shape(node: &dyn ExecutionPlan) -> Option<Shape> {
    match node.downcast_ref::<AggregateExec>() {
        Some(stage) => {
            (stage.mode().input_mode() == AggregateInputMode::Raw).then_some(Shape::Grouping)
        }
        None => JoinView::of(node).map(|join| Shape::Join(join.join_type, join.on.len())),
    }
}

pub(super) fn has_position(node: &dyn ExecutionPlan) -> bool {
    shape(node).is_some()
}

fn shapes(plan: &Plan) -> Result<Vec<Shape>> {
    let mut shapes = Vec::new();
    Arc::clone(plan).transform_up(|node| {
        shapes.extend(shape(node.as_ref()));
        Ok(Transformed::no(node))
    })?;
    Ok(shapes)
}

/// The annotation of each join and grouping of a plan, each after its inputs.
#[derive(Debug, Default)]
pub(super) struct Positions {
    shapes: Vec<Shape>,
    annotations: Vec<Option<AnnotatedNode>>,
}

impl Positions {
    pub fn new(plan: &Plan, annotations: Vec<Option<AnnotatedNode>>) -> Result<Self> {
        Ok(Self {
            shapes: shapes(plan)?,
            annotations,
        })
    }

    /// One entry for each position of `plan`. They are empty if a rule of the app's has changed
    /// the joins, because an annotation on the wrong node would give a wrong label.
    pub fn annotations(&self, plan: &Plan) -> Result<Vec<Option<AnnotatedNode>>> {
        let shapes = shapes(plan)?;
        Ok(match shapes == self.shapes {
            true => self.annotations.clone(),
            false => vec![None; shapes.len()],
        })
    }
}

/// Rewrites `plan` from the leaves up, and gives each join and grouping its position.
pub(super) fn rewrite_by_position(
    plan: Plan,
    mut rewrite: impl FnMut(Plan, Option<usize>) -> Result<Plan>,
) -> Result<Plan> {
    let mut positions = 0..;
    let rewritten = plan.transform_up(|node| {
        let position = has_position(node.as_ref())
            .then(|| positions.next())
            .flatten();
        let new = rewrite(Arc::clone(&node), position)?;
        let changed = !Arc::ptr_eq(&new, &node);
        Ok(Transformed::new_transformed(new, changed))
    });
    Ok(rewritten?.data)
}
