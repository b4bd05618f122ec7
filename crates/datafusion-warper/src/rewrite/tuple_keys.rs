//! Sorts a top-k by the items of a list or a struct that its key builds, as in `ORDER BY [a, b]`.
//! The order is the same, but no list is built for each row, and the first item can prune.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, SortExpr};

use super::measure::is_exact_key;
use super::{RewriteContext, from_leaves_up};
use crate::bind::is_built_in;
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Retry};

pub(super) fn sort_by_items(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    // The top-k's dynamic filter may evaluate an item below the filter that guards it.
    if !context.options.batch_top_k || *context.retry != Retry::Always {
        return Ok(None);
    }
    from_leaves_up(&estimates.bound.root, &mut |_, plan| {
        let LogicalPlan::Sort(sort @ Sort { fetch: Some(_), .. }) = plan else {
            return Ok(None);
        };
        let keys = sort.expr.iter();
        let expr = Vec::from_iter(keys.flat_map(|key| item_keys(key, sort.input.schema())));
        if expr == sort.expr {
            return Ok(None);
        }
        context.changes.push(Change {
            kind: ChangeKind::SortKeys,
            written: "lists or structs".into(),
            chosen: "their items".into(),
            gain: 1.0,
        });
        Ok(Some(LogicalPlan::Sort(Sort {
            expr,
            ..sort.clone()
        })))
    })
}

/// The keys that sort as `key` does. A list or a struct that is built here is never NULL, and Arrow
/// sorts its items in the key's direction, with their NULLs where the key's would be.
fn item_keys(key: &SortExpr, input: &DFSchema) -> Vec<SortExpr> {
    match &key.expr {
        // Floats stay in their list, since a top-k on a float column can prune its NaNs.
        Expr::ScalarFunction(call)
            if is_built_in(&call.func)
                && matches!(call.name(), "make_array" | "struct")
                && !call.args.is_empty()
                && call.args.iter().all(|item| is_exact_key(item, input)) =>
        {
            Vec::from_iter(call.args.iter().map(|item| key.with_expr(item.clone())))
        }
        _ => vec![key.clone()],
    }
}
