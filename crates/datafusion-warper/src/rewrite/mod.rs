//! Logical rewrites. Each takes a plan with its estimates, and gives a better plan or `None`. After
//! a change, the plan is bound and estimated again before the next rewrite.
//!
//! The rewrites use the terms *region*, *leaf*, *slot* and *class*, which `bind` defines. Read
//! `tuple_keys` for a small example, and then `join_order`. The table is in the order of running.
//!
//! | File | Job |
//! | --- | --- |
//! | `nearest` | prepares nearest-neighbour queries, as a rule of DataFusion's optimizer |
//! | `shared_subplans` | computes a repeated sub-plan once |
//! | `shared_scans` | computes several ungrouped aggregates of one table in one scan |
//! | `inner_joins` | makes an outer join inner if its padded rows are dropped later |
//! | `distance_operands` | computes the operands of a distance below the join that uses it |
//! | `open_views` | lets the joins inside a view be reordered with the joins around it |
//! | `join_order` | chooses the order of joins |
//! | `distinct_aggregates` | computes `DISTINCT` aggregates with two groupings |
//! | `rollups` | computes each grouping set from a finer one |
//! | `early_grouping` | groups rows before they are joined |
//! | `tuple_keys` | sorts a top-k by `a, b` in place of `[a, b]` |
//! | `measure` | a helper for the rewrites of groupings, which splits an aggregate into mergeable parts |

mod distance_operands;
mod distinct_aggregates;
mod early_grouping;
mod inner_joins;
mod join_order;
mod measure;
mod nearest;
mod open_views;
mod rollups;
mod shared_scans;
mod shared_subplans;
mod tuple_keys;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use warper_core::RelationSet;

pub(crate) use self::nearest::{NearestRule, ranked_columns};
use crate::bind::{BoundRegion, Conditions, Kind, Node};
use crate::cost::{CostModel, Size};
use crate::estimate::{Estimates, RegionEstimates};
use crate::options::WarperOptions;
use crate::plan::{Change, Retry};
use crate::tables::Tables;

/// The rewrites, in the order in which they run.
pub(crate) const REWRITES: &[Rewrite] = &[
    shared_subplans::share_subplans,
    shared_scans::share_scans,
    inner_joins::make_joins_inner,
    distance_operands::compute_operands,
    open_views::open_views,
    join_order::reorder_joins,
    distinct_aggregates::group_distinct_values,
    rollups::roll_up,
    early_grouping::group_early,
    tuple_keys::sort_by_items,
];

pub(crate) type Rewrite = fn(&Estimates, &mut RewriteContext) -> Result<Option<LogicalPlan>>;

pub(crate) struct RewriteContext<'a> {
    pub options: &'a WarperOptions,
    pub costs: CostModel,
    pub retry: &'a Retry,
    pub conditions: &'a Conditions<'a>,
    pub tables: &'a Tables,
    pub changes: &'a mut Vec<Change>,
}

/// Applies `rewrite` to each input of `plan`, and gives `plan` over the new inputs. Gives `None` if
/// no input changed.
pub(crate) fn map_inputs(
    plan: &LogicalPlan,
    rewrite: impl FnMut(&LogicalPlan) -> Result<Option<LogicalPlan>>,
) -> Result<Option<LogicalPlan>> {
    let inputs: Vec<_> = plan
        .inputs()
        .into_iter()
        .map(rewrite)
        .collect::<Result<_>>()?;
    if inputs.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut inputs = inputs.into_iter();
    let replace = |old| Ok(Transformed::yes(inputs.next().flatten().unwrap_or(old)));
    Ok(Some(plan.clone().map_children(replace)?.data))
}

type NodeRewrite<'r> = dyn FnMut(&Node) -> Result<Option<LogicalPlan>> + 'r;

/// Applies `rewrite` to the nodes just below `node`, and gives the plan of `node` over the results.
/// Gives `None` if none of them changed.
fn map_below(node: &Node, rewrite: &mut NodeRewrite) -> Result<Option<LogicalPlan>> {
    match &node.kind {
        Kind::Closed => Ok(None),
        Kind::Region(bound) => replace_leaves(node.plan, bound, &mut map_leaves(bound, rewrite)?),
        Kind::Operator(inputs) => {
            let mut inputs = inputs.iter();
            map_inputs(node.plan, |_| inputs.next().map_or(Ok(None), &mut *rewrite))
        }
    }
}

/// Applies `rewrite` to each leaf of a region that is not a table. The result has an entry for
/// every leaf.
fn map_leaves(bound: &BoundRegion, rewrite: &mut NodeRewrite) -> Result<Vec<Option<LogicalPlan>>> {
    bound
        .derived
        .iter()
        .map(|leaf| leaf.as_ref().map_or(Ok(None), &mut *rewrite))
        .collect()
}

/// Calls `rewrite` on each node, bottom-up. Its second argument is the node's plan over the inputs
/// that have been rewritten already.
fn from_leaves_up(
    node: &Node,
    rewrite: &mut impl FnMut(&Node, &LogicalPlan) -> Result<Option<LogicalPlan>>,
) -> Result<Option<LogicalPlan>> {
    let below = map_below(node, &mut |input| from_leaves_up(input, rewrite))?;
    Ok(rewrite(node, below.as_ref().unwrap_or(node.plan))?.or(below))
}

/// Replaces the leaves below `plan`, which is a part of the region `bound`, by the new plans in
/// `leaves`. The joins keep their written order.
fn replace_leaves(
    plan: &LogicalPlan,
    bound: &BoundRegion,
    leaves: &mut [Option<LogicalPlan>],
) -> Result<Option<LogicalPlan>> {
    if leaves.iter().all(Option::is_none) {
        return Ok(None);
    }
    let is_here = |at: &usize| std::ptr::eq(bound.region.leaves[*at].plan, plan);
    let mut here = (0..leaves.len()).filter(is_here).peekable();
    match here.peek() {
        Some(_) => Ok(here.find_map(|at| leaves[at].take())),
        None => map_inputs(plan, |input| replace_leaves(input, bound, leaves)),
    }
}

/// The name of a single leaf in `EXPLAIN`: the name of its table, or `subquery`.
fn leaf_name(bound: &BoundRegion, leaves: RelationSet) -> String {
    let table = leaves.first().and_then(|leaf| match &bound.derived[leaf] {
        Some(Node {
            kind: Kind::Region(own),
            ..
        }) if own.derived.len() == 1 => own.relation(0),
        _ => bound.relation(leaf),
    });
    table.map_or("subquery", |r| r.table.name()).to_owned()
}

/// The size of the join of `leaves`, with the columns that are read above it.
fn size_of(estimates: &RegionEstimates, leaves: RelationSet) -> Option<Size> {
    let width = estimates.width(&estimates.bound.live_slots(leaves));
    Some(Size::new(estimates.rows(leaves)?, width).at_least_one_row())
}

/// A projection of `exprs` with the column names and the `schema` of the plan that it replaces.
fn output_as(
    exprs: Vec<Expr>,
    input: Arc<LogicalPlan>,
    schema: &DFSchemaRef,
) -> Result<LogicalPlan> {
    let exprs = exprs.into_iter().zip(schema.columns());
    let exprs = exprs.map(|(expr, name)| match expr.try_as_col() == Some(&name) {
        true => expr,
        false => expr.alias_qualified(name.relation, name.name),
    });
    Projection::try_new_with_schema(exprs.collect(), input, Arc::clone(schema))
        .map(LogicalPlan::Projection)
}
