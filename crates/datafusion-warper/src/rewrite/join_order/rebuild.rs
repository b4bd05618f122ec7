use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchemaRef, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Projection};
use itertools::Itertools;
use warper_core::RelationSet;

use super::search::Tree;
use crate::bind::{Attachment, BoundRegion, renumber};
use crate::rewrite::output_as;

type Keys<'a> = Vec<(&'a Expr, &'a Expr)>;

/// Builds the logical plan of a region in a new order.
pub(super) struct Rebuilder<'a> {
    bound: &'a BoundRegion<'a>,
    leaves: Vec<Arc<LogicalPlan>>,
    /// The name of each slot.
    columns: Vec<Column>,
}

impl<'a> Rebuilder<'a> {
    /// `leaves` are the plans of the region's leaves, which may have been reordered inside.
    pub fn new(bound: &'a BoundRegion, leaves: Vec<LogicalPlan>) -> Result<Self> {
        let leaves = with_distinct_names(leaves)?;
        Ok(Self {
            bound,
            columns: leaves.iter().flat_map(|l| l.schema().columns()).collect(),
            leaves: leaves.into_iter().map(Arc::new).collect(),
        })
    }

    /// The plan of `tree`, with the region's own columns and `schema`.
    pub fn build(&self, tree: &Tree, schema: &DFSchemaRef) -> Result<LogicalPlan> {
        let outputs = self.bound.region.outputs.iter();
        let exprs = outputs.map(|&slot| self.columns[slot].clone().into());
        output_as(exprs.collect(), self.subplan(tree)?, schema)
    }

    fn subplan(&self, tree: &Tree) -> Result<Arc<LogicalPlan>> {
        let Some([left, right]) = &tree.inputs else {
            let leaf = tree.leaves.first().expect("a tree has a leaf");
            return Ok(Arc::clone(&self.leaves[leaf]));
        };
        let (left_plan, right_plan) = (self.input(left)?, self.input(right)?);
        let (on, filter) = self.inner_conditions(left.leaves, right.leaves);
        // A condition on padded columns must see their NULLs, so it becomes a filter after the
        // outer join.
        let (join_type, on, filter, after) = match self.attachment(right.leaves) {
            Some(own) => (
                own.join_type,
                self.keys(own, left.leaves),
                own.filter.clone(),
                filter,
            ),
            None => (JoinType::Inner, on, filter, None),
        };
        let named = |expr: &Expr| renumber(expr, |slot| Ok(self.columns[slot].clone().into()));
        let on = on.into_iter().map(|(l, r)| Ok((named(l)?, named(r)?)));
        let join = Join::try_new(
            left_plan,
            right_plan,
            on.collect::<Result<_>>()?,
            filter.as_ref().map(named).transpose()?,
            join_type,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?;
        let join = Arc::new(LogicalPlan::Join(join));
        Ok(match after {
            Some(after) => Arc::new(LogicalPlan::Filter(Filter::try_new(named(&after)?, join)?)),
            None => join,
        })
    }

    /// The plan of `tree`, less the columns that nothing above it reads.
    fn input(&self, tree: &Tree) -> Result<Arc<LogicalPlan>> {
        let plan = self.subplan(tree)?;
        let live = self.bound.live_slots(tree.leaves);
        if live.len() == plan.schema().fields().len() {
            return Ok(plan);
        }
        let columns = live.iter().map(|&slot| self.columns[slot].clone().into());
        let projection = Projection::try_new(columns.collect(), plan)?;
        Ok(Arc::new(LogicalPlan::Projection(projection)))
    }

    fn attachment(&self, leaves: RelationSet) -> Option<&'a Attachment> {
        let leaf = leaves.exactly_one().ok()?;
        self.bound.region.leaves[leaf].attachment.as_ref()
    }

    /// The key pairs for joining an attached leaf to the join of the leaves `left`.
    fn keys(&self, attachment: &'a Attachment, left: RelationSet) -> Keys<'a> {
        let (region, live) = (&self.bound.region, &self.bound.live);
        let member =
            |class: usize| &region.classes[class][live.representatives(class, left)[0]].expr;
        let keys = attachment.on.iter();
        keys.map(|key| (key.class.map_or(&key.left, member), &key.right))
            .collect()
    }

    /// The keys and the filter for the join of `left` and `right`. They are the conditions of the
    /// written inner joins that neither input could evaluate alone.
    fn inner_conditions(&self, left: RelationSet, right: RelationSet) -> (Keys<'a>, Option<Expr>) {
        let (region, live) = (&self.bound.region, &self.bound.live);
        let mut on = Vec::new();
        for (at, class) in region.classes.iter().enumerate() {
            let [lefts, rights] = [left, right].map(|side| live.representatives(at, side));
            if let (Some(&first_left), Some(&first_right)) = (lefts.first(), rights.first()) {
                let pairs = rights.iter().map(|&right| (first_left, right));
                let pairs = pairs.chain(lefts[1..].iter().map(|&left| (left, first_right)));
                on.extend(pairs.map(|(left, right)| (&class[left].expr, &class[right].expr)));
            }
        }
        let mut filters = Vec::new();
        for condition in &region.conditions {
            let covered_by = |leaves: RelationSet| leaves.covers(condition.requires);
            match &condition.expr {
                _ if !covered_by(left | right) || covered_by(left) || covered_by(right) => {}
                Expr::BinaryExpr(key) if condition.is_key => on.push((&key.left, &key.right)),
                other => filters.push(other.clone()),
            }
        }
        (on, conjunction(filters))
    }
}

/// Renames the leaves whose columns would clash once aliases no longer keep them apart.
fn with_distinct_names(leaves: Vec<LogicalPlan>) -> Result<Vec<LogicalPlan>> {
    let mut qualified = HashSet::new();
    let (mut names, mut bare_names) = (HashSet::new(), HashSet::new());
    let leaves = leaves.into_iter().enumerate().map(|(at, leaf)| {
        let columns = leaf.schema().columns();
        let clashes = |column: &Column| match &column.relation {
            Some(table) => {
                bare_names.contains(&column.name)
                    || qualified.contains(&(table.table().to_owned(), column.name.clone()))
            }
            None => names.contains(&column.name),
        };
        if columns.iter().any(clashes) {
            let renamed = columns.into_iter().enumerate().map(|(position, column)| {
                let name = format!("{}#{at}.{position}", column.name);
                Expr::from(column).alias(name)
            });
            let projection = Projection::try_new(renamed.collect(), Arc::new(leaf))?;
            return Ok(LogicalPlan::Projection(projection));
        }
        for column in columns {
            names.insert(column.name.clone());
            match column.relation {
                Some(table) => qualified.insert((table.table().to_owned(), column.name)),
                None => bare_names.insert(column.name),
            };
        }
        Ok(leaf)
    });
    leaves.collect()
}
