//! Groups rows before they are joined, so that the join has fewer rows to pair (Yan and Larson,
//! 1995). Each group carries its row count, by which later sums and counts are multiplied.
//!
//! The files are in reading order.
//!
//! | File | Job |
//! | --- | --- |
//! | `grouping` | a grouping above a region, and the columns that lower groupings must keep |
//! | `search` | finds the cheapest order of joins and groupings |
//! | `build` | builds the logical plan of that order |

mod build;
mod grouping;
mod search;

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;

use self::grouping::Grouping;
use self::search::Search;
use super::{RewriteContext, map_below, map_leaves};
use crate::bind::Node;
use crate::cost::MIN_GAIN;
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Retry};

pub(super) fn group_early(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    // The new plan can fail where the written one does not, so it needs a retry. It evaluates
    // aggregate arguments on rows that a join would drop, and a decimal product can overflow.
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
        let leaves = map_leaves(bound, &mut |leaf| rewrite(leaf, estimates, context))?;
        return build::build(&grouping, leaves, &best).map(Some);
    }
    map_below(node, &mut |input| rewrite(input, estimates, context))
}
