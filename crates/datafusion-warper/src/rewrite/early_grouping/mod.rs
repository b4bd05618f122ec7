//! Groups rows before they are joined, so that a join never pairs what a grouping would merge
//! (Yan and Larson, 1995). Each group carries its count of rows, by which later sums are multiplied.
//!
//! | File | Job |
//! | --- | --- |
//! | `grouping` | a grouping over a region, and the columns that each part of the region owes it |
//! | `measure` | an aggregate, as sums, counts and extremes that can be merged |
//! | `search` | the cheapest order of joins and groupings |
//! | `build` | its logical plan |

mod build;
mod grouping;
mod measure;
mod search;

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;

use self::grouping::Grouping;
use self::search::Search;
use super::{RewriteContext, map_inputs, replace_leaves};
use crate::bind::{Kind, Node};
use crate::cost::MIN_GAIN;
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Retry};

pub(super) fn group_early(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    // Arguments meet rows that a join would drop, and a decimal's product can overflow.
    if !context.options.early_grouping || *context.retry != Retry::Always {
        return Ok(None);
    }
    rewrite(&estimates.bound.root, estimates, context)
}

fn rewrite(
    node: &Node,
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    let rewrite_leaves = |leaves: &[Option<Node>], context: &mut RewriteContext| {
        let leaves = leaves.iter().map(|leaf| match leaf {
            Some(leaf) => rewrite(leaf, estimates, context),
            None => Ok(None),
        });
        leaves.collect::<Result<Vec<_>>>()
    };
    if let Some(grouping) = Grouping::of(node, estimates, context.conditions)
        && let Some((written, best)) = Search::new(&grouping, context).improve()
        && let scanning = context
            .costs
            .scan(grouping.estimates.scans(best.leaves).rows)
        && written.cost + scanning >= MIN_GAIN * (best.cost + scanning)
    {
        let bound = grouping.estimates.bound;
        context.changes.push(Change {
            kind: ChangeKind::Grouping,
            written: written.name(bound),
            chosen: best.name(bound),
            gain: written.cost / best.cost,
        });
        let leaves = rewrite_leaves(&bound.derived, context)?;
        return build::build(&grouping, leaves, &best).map(Some);
    }
    match &node.kind {
        Kind::Closed => Ok(None),
        Kind::Region(bound) => replace_leaves(
            node.plan,
            bound,
            &mut rewrite_leaves(&bound.derived, context)?,
        ),
        Kind::Operator(inputs) => {
            let mut inputs = inputs.iter();
            map_inputs(node.plan, |_| match inputs.next() {
                Some(input) => rewrite(input, estimates, context),
                None => Ok(None),
            })
        }
    }
}
