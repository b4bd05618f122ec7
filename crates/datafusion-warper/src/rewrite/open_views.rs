//! Lets the joins inside a view be reordered together with the joins around it.
//!
//! If a view, a `WITH` table or a subquery computes a column above its joins, that projection
//! splits the joins into two regions. *Opening* the view moves the computation above all the joins,
//! which makes them one region.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, SubqueryAlias};
use itertools::Itertools;
use warper_core::RelationSet;

use super::{RewriteContext, map_inputs, output_as};
use crate::bind::{BoundRegion, Kind, Node, column_numbers, numbered, renumber, resolve};
use crate::cost::{CostModel, MIN_GAIN, planning_cost};
use crate::estimate::Estimates;

pub(super) fn open_views(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    if !(context.options.join_order && context.options.open_views) {
        return Ok(None);
    }
    let costs = context.costs;
    Opener { estimates, costs }.node(&estimates.bound.root)
}

struct Opener<'r, 'a> {
    estimates: &'r Estimates<'a>,
    costs: CostModel,
}

/// A plan whose computed columns have been taken out. `columns` has an expression for each column
/// of the original plan, over the numbered columns of `plan`.
struct Opened {
    plan: Arc<LogicalPlan>,
    columns: Vec<Expr>,
}

impl Opener<'_, '_> {
    fn node(&self, node: &Node) -> Result<Option<LogicalPlan>> {
        let inputs: Vec<_> = match &node.kind {
            _ if self.estimates.bound.kept.keeps_order(node.plan) => return Ok(None),
            Kind::Closed => return Ok(None),
            Kind::Region(bound) => bound.derived.iter().flatten().collect(),
            Kind::Operator(inputs) => inputs.iter().collect(),
        };
        if let Kind::Region(bound) = &node.kind
            && let views @ [_, ..] = &self.views(node, bound)[..]
            // Opening fails if a column that was private to the view has the name of another
            // column.
            && let Ok(opened) = self.open(node.plan, &inputs, views)
        {
            return opened.computed(node.plan).map(Some);
        }
        self.below(node.plan, &inputs)
    }

    /// Opens the views in `inputs`, which are nodes somewhere below `plan`, and rebuilds `plan`
    /// over them.
    fn below(&self, plan: &LogicalPlan, inputs: &[&Node]) -> Result<Option<LogicalPlan>> {
        match inputs.iter().find(|input| std::ptr::eq(input.plan, plan)) {
            Some(input) => self.node(input),
            None if inputs.is_empty() => Ok(None),
            None => map_inputs(plan, |input| self.below(input, inputs)),
        }
    }

    /// The leaves that are views worth opening. The region must not give clearly more rows than the
    /// view, because the view's columns will be computed for each of the region's rows.
    fn views<'n>(&self, node: &Node, bound: &'n BoundRegion) -> Vec<&'n Node<'n>> {
        let rows = self.estimates.rows(node).estimate;
        let leaves = bound.derived.iter().zip(&bound.region.leaves);
        let inner = leaves
            .filter(|(_, leaf)| leaf.attachment.is_none())
            .filter_map(|(node, _)| node.as_ref());
        let is_worth_it = |view: &&Node| {
            let own = self.estimates.rows(view).estimate;
            own.zip(rows).is_some_and(|(own, all)| {
                all.rows <= MIN_GAIN * own.rows
                    && self.costs.scan(own.rows) >= planning_cost(bound.derived.len() + 1)
            })
        };
        let views = inner.filter_map(|view| Some((view, joins_of(view)?)));
        let views = views.filter(|(view, _)| is_worth_it(view)).collect_vec();
        let leaves = views.iter().map(|(_, joins)| joins.derived.len());
        match bound.derived.len() + leaves.sum::<usize>() <= RelationSet::CAPACITY {
            true => views.into_iter().map(|(view, _)| view).collect(),
            false => Vec::new(),
        }
    }

    /// Opens the `views` below `plan`, which is a part of a region. `leaves` are the region's
    /// leaves that are not tables, and include the views.
    fn open(&self, plan: &LogicalPlan, leaves: &[&Node], views: &[&Node]) -> Result<Opened> {
        let is_here = |node: &&&Node| std::ptr::eq(node.plan, plan);
        if let Some(view) = views.iter().find(is_here) {
            return self.open_view(view);
        }
        match plan {
            _ if leaves.iter().any(|leaf| is_here(&leaf)) || !leads_to_join(plan) => Ok(
                Opened::same(self.below(plan, leaves)?.unwrap_or_else(|| plan.clone())),
            ),
            LogicalPlan::Join(join) => {
                let [left, right] =
                    [&join.left, &join.right].map(|side| self.open(side, leaves, views));
                Opened::joined(join, left?, right?)
            }
            _ => self.open(plan.inputs()[0], leaves, views)?.under(plan),
        }
    }

    fn open_view(&self, view: &Node) -> Result<Opened> {
        match &view.kind {
            Kind::Operator(inputs) => self.open_view(&inputs[0])?.under(view.plan),
            _ => Ok(Opened::same(
                self.node(view)?.unwrap_or_else(|| view.plan.clone()),
            )),
        }
    }
}

/// The region of several leaves that lies below a node's projections and aliases.
fn joins_of<'n>(view: &'n Node) -> Option<&'n BoundRegion<'n>> {
    match (&view.kind, view.plan) {
        (Kind::Region(bound), _) => (bound.derived.len() > 1).then_some(bound),
        (Kind::Operator(inputs), LogicalPlan::SubqueryAlias(_)) => joins_of(&inputs[0]),
        (Kind::Operator(inputs), LogicalPlan::Projection(projection))
            if projection.expr.iter().all(may_repeat) =>
        {
            joins_of(&inputs[0])
        }
        _ => None,
    }
}

/// Whether an expression may be computed for each copy of a row, and in a join's condition.
fn may_repeat(expr: &Expr) -> bool {
    let is_special = |part: &Expr| match part {
        Expr::Alias(alias) => alias.metadata.is_some(),
        other => {
            other.is_volatile_node()
                || matches!(
                    other,
                    Expr::ScalarSubquery(_) | Expr::HigherOrderFunction(_)
                )
        }
    };
    matches!(expr.exists(|part| Ok(is_special(part))), Ok(false))
}

fn leads_to_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            leads_to_join(plan.inputs()[0])
        }
        other => matches!(other, LogicalPlan::Join(_)),
    }
}

impl Opened {
    fn same(plan: LogicalPlan) -> Self {
        Self {
            columns: (0..plan.schema().fields().len()).map(numbered).collect(),
            plan: Arc::new(plan),
        }
    }

    /// Puts this plan under `plan`, which is a projection or an alias. A projection's expressions
    /// move into `columns`, and the new projection only picks the columns that they read.
    fn under(self, plan: &LogicalPlan) -> Result<Self> {
        let projection = match plan {
            LogicalPlan::Projection(projection) => projection,
            LogicalPlan::SubqueryAlias(alias) => {
                let alias = SubqueryAlias::try_new(self.plan, alias.alias.clone())?;
                return Ok(Self {
                    plan: Arc::new(LogicalPlan::SubqueryAlias(alias)),
                    ..self
                });
            }
            _ => return datafusion::common::internal_err!("not a part of a view"),
        };
        let exprs = projection.expr.iter();
        let exprs = exprs.map(|expr| resolve(expr, projection.input.schema(), &self.columns));
        let exprs: Vec<_> = exprs.try_collect()?;
        let read = exprs.iter().flat_map(column_numbers).unique().collect_vec();
        let picks = read
            .iter()
            .map(|&at| named(&numbered(at), self.plan.schema()));
        let picks = Projection::try_new(picks.try_collect()?, Arc::clone(&self.plan))?;
        let place = |at| Ok(numbered(read.iter().take_while(|&&own| own != at).count()));
        Ok(Self {
            plan: Arc::new(LogicalPlan::Projection(picks)),
            columns: exprs
                .iter()
                .map(|expr| renumber(expr, place))
                .try_collect()?,
        })
    }

    fn joined(join: &Join, left: Self, right: Self) -> Result<Self> {
        let shift = |at| Ok(numbered(left.plan.schema().fields().len() + at));
        let shifted = right.columns.iter().map(|expr| renumber(expr, shift));
        let both: Vec<_> = left
            .columns
            .iter()
            .cloned()
            .map(Ok)
            .chain(shifted)
            .try_collect()?;
        let old = join.left.schema().join(join.right.schema())?;
        let new = left.plan.schema().join(right.plan.schema())?;
        let moved = |expr: &Expr| named(&resolve(expr, &old, &both)?, &new);
        let on = join
            .on
            .iter()
            .map(|(left, right)| Ok((moved(left)?, moved(right)?)));
        let opened = Join::try_new(
            left.plan,
            right.plan,
            on.collect::<Result<_>>()?,
            join.filter.as_ref().map(moved).transpose()?,
            join.join_type,
            join.join_constraint,
            join.null_equality,
            false,
        )?;
        Ok(Self {
            plan: Arc::new(LogicalPlan::Join(opened)),
            columns: match join.join_type {
                JoinType::LeftSemi | JoinType::LeftAnti => left.columns,
                JoinType::RightSemi | JoinType::RightAnti => right.columns,
                _ => both,
            },
        })
    }

    /// Adds the projection that computes `columns`, so that the result can replace `original`.
    fn computed(self, original: &LogicalPlan) -> Result<LogicalPlan> {
        let exprs = self
            .columns
            .iter()
            .map(|expr| named(expr, self.plan.schema()));
        output_as(exprs.try_collect()?, self.plan, original.schema())
    }
}

fn named(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    renumber(expr, |at| Ok(Expr::from(schema.qualified_field(at))))
}
