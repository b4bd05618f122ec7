//! Logical rewrites. Each takes a plan with its estimates, and gives a better plan or nothing.
//! The plan is bound and estimated again before the next one.

mod join_order;
mod nearest;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;

pub(crate) use self::nearest::NearestRule;
use crate::cost::CostModel;
use crate::estimate::Estimates;
use crate::options::WarperOptions;
use crate::plan::Reordering;

/// The rewrites, in the order in which they run.
pub(crate) const REWRITES: &[Rewrite] = &[join_order::reorder_joins];

pub(crate) type Rewrite = fn(&Estimates, &mut RewriteContext) -> Result<Option<LogicalPlan>>;

pub(crate) struct RewriteContext<'a> {
    pub options: &'a WarperOptions,
    pub costs: CostModel,
    pub reorderings: &'a mut Vec<Reordering>,
}

/// `plan` over the inputs that `rewrite` gives, unless it gives none.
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
