//! Stores the annotations outside the plan while DataFusion's physical rules run.
//!
//! A Warper node between two of DataFusion's nodes would keep some rules from matching. The rules
//! after `join_selection` do not add, remove or swap joins or groupings. So each of these nodes is
//! identified by its *position*: its index among them in a bottom-up walk.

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
    /// The first stage of a grouping, which reads the raw input.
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

/// The annotation of each join and grouping of a plan, by position.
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

    /// One entry for each position of `plan`. All are `None` if one of the app's rules has changed
    /// the joins, because an annotation on the wrong node would teach the models a wrong count.
    pub fn annotations(&self, plan: &Plan) -> Result<Vec<Option<AnnotatedNode>>> {
        let shapes = shapes(plan)?;
        Ok(match shapes == self.shapes {
            true => self.annotations.clone(),
            false => vec![None; shapes.len()],
        })
    }
}

/// Rewrites `plan` bottom-up. `rewrite` gets each node, and its position if it is a join or a
/// grouping.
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
