//! Chooses the order of each region's joins.
//!
//! This file compares the written order with the best one. Read the others in this order.
//!
//! | File | Job |
//! | --- | --- |
//! | `graph` | says which sets of leaves can be joined, and what such a join costs |
//! | `enumerate` | dynamic programming over the connected sets of leaves |
//! | `search` | finds the cheapest order, after greedy steps if the region is large |
//! | `rebuild` | builds the logical plan of a chosen order |

mod enumerate;
mod graph;
mod rebuild;
mod search;

use std::rc::Rc;

use datafusion::common::Result;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};
use foldhash::HashMap;

pub(super) use self::enumerate::enumerate;
pub(super) use self::graph::JoinGraph;
use self::rebuild::Rebuilder;
use self::search::{Search, Tree};
use super::{RewriteContext, leaf_name, map_inputs, replace_leaves, size_of};
use crate::bind::{BoundRegion, Kind, Node};
use crate::cost::required_gain;
use crate::estimate::{Estimates, RegionEstimates};
use crate::plan::{Change, ChangeKind};

pub(super) fn reorder_joins(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    if !context.options.join_order {
        return Ok(None);
    }
    Reorderer { estimates, context }.node(&estimates.bound.root, f64::INFINITY)
}

struct Reorderer<'r, 'a, 'c> {
    estimates: &'r Estimates<'a>,
    context: &'r mut RewriteContext<'c>,
}

impl Reorderer<'_, '_, '_> {
    /// `wanted` is how many of the node's rows a limit above it asks for.
    fn node(&mut self, node: &Node, wanted: f64) -> Result<Option<LogicalPlan>> {
        match &node.kind {
            _ if self.estimates.bound.kept.keeps_order(node.plan) => Ok(None),
            Kind::Closed => Ok(None),
            Kind::Region(bound) => self.region(node.plan, bound, wanted),
            Kind::Operator(inputs) => {
                let (wanted, mut inputs) = (wanted_of_input(node.plan, wanted), inputs.iter());
                map_inputs(node.plan, |_| {
                    inputs
                        .next()
                        .map_or(Ok(None), |input| self.node(input, wanted))
                })
            }
        }
    }

    fn region(
        &mut self,
        plan: &LogicalPlan,
        bound: &BoundRegion,
        wanted: f64,
    ) -> Result<Option<LogicalPlan>> {
        let leaves = bound.derived.iter().map(|leaf| match leaf {
            Some(leaf) => self.node(leaf, f64::INFINITY),
            None => Ok(None),
        });
        let mut leaves: Vec<_> = leaves.collect::<Result<_>>()?;
        let estimates = if leaves.len() > 2 {
            self.estimates.region(plan)
        } else {
            None
        };
        let Some(tree) = estimates.and_then(|estimates| self.choose_order(estimates, wanted))
        else {
            return replace_leaves(plan, bound, &mut leaves);
        };
        let leaves = leaves.into_iter().zip(&bound.region.leaves);
        let leaves = leaves.map(|(new, old)| new.unwrap_or_else(|| old.plan.clone()));
        Rebuilder::new(bound, leaves.collect())?
            .build(&tree, plan.schema())
            .map(Some)
    }

    /// The order to rebuild a region in, or `None` to leave it alone. Even the written order is
    /// rebuilt if it lacks implied equalities, such as `a = c` given `a = b AND b = c`.
    fn choose_order(&mut self, estimates: &RegionEstimates, wanted: f64) -> Option<Rc<Tree>> {
        let BoundRegion { region, order, .. } = estimates.bound;
        let mut sizes = HashMap::default();
        let mut size = |leaves| {
            *sizes
                .entry(leaves)
                .or_insert_with(|| size_of(estimates, leaves))
        };
        let costs = self.context.costs;
        let mut search = Search {
            graph: &JoinGraph::new(estimates, self.context.options),
            costs,
            scanning: costs.scan(estimates.scans(order.leaves()).rows),
            size: &mut size,
        };
        let (written, best) = (search.written(order)?, search.best(order)?);
        let share = costs.share_computed(wanted, best.size.rows);
        let cost = |tree: &Tree| match share < 1.0 {
            true => search.cost_of_part(tree, share, &|leaves| estimates.scans(leaves)),
            false => tree.cost,
        };
        let gain = cost(&written) / cost(&best);
        if gain < required_gain(estimates.is_blind(order.leaves())) {
            return (!region.is_closed(order)).then_some(written);
        }
        self.context.changes.push(Change {
            kind: ChangeKind::Order,
            written: name(estimates.bound, &written),
            chosen: name(estimates.bound, &best),
            gain,
        });
        Some(best)
    }
}

pub(super) fn wanted_of_input(plan: &LogicalPlan, wanted: f64) -> f64 {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            wanted
        }
        LogicalPlan::Limit(limit) => match (limit.get_skip_type(), limit.get_fetch_type()) {
            (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) => {
                skip as f64 + wanted.min(fetch as f64)
            }
            _ => f64::INFINITY,
        },
        _ => f64::INFINITY,
    }
}

fn name(bound: &BoundRegion, tree: &Tree) -> String {
    if let Some([left, right]) = &tree.inputs {
        return format!("({} {})", name(bound, left), name(bound, right));
    }
    leaf_name(bound, tree.leaves)
}
