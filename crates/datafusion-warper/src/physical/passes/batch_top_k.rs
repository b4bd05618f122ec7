//! Runs a large `ORDER BY ... LIMIT` with `BatchTopKExec`, in place of DataFusion's heap.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::sorts::sort::SortExec;
use warper_exec::BatchTopKExec;

use super::Finishing;
use crate::compat::statistics_of;
use crate::operator::Plan;

/// The least limit for a batch top-k. A smaller heap takes only a few milliseconds, however many
/// rows there are.
pub(crate) const MIN_TOP_K: usize = 1000;

pub(super) fn batch_top_k(own: &mut Finishing, node: Plan, _: Option<usize>) -> Result<Plan> {
    let statement = own.statement;
    // The batch top-k holds more rows than the heap, and neither can spill.
    let may_replace = statement.choices.batch_top_k && !statement.memory.is_limited;
    let Some(wanted) = node
        .fetch()
        .filter(|&rows| may_replace && rows >= MIN_TOP_K)
    else {
        return Ok(node);
    };
    let sort = (Arc::clone(&node) as Arc<dyn Any + Send + Sync>).downcast::<SortExec>();
    let Some(sort) = sort.ok().filter(|sort| BatchTopKExec::can_replace(sort)) else {
        return Ok(node);
    };
    // The batch top-k tightens its dynamic filter later than the heap does, so the scans prune
    // less. If one of the extra rows failed, no retry would follow.
    if !statement.choices.may_prune_less && prunes_scans(&node)? {
        return Ok(node);
    }
    let statistics = statistics_of(sort.input(), own.context)?;
    let rows = statistics.num_rows.get_value().copied().unwrap_or(wanted);
    let [heap, batches] = statement
        .costs
        .top_k(rows as f64, wanted as f64)
        .map(|nanos| nanos / 1e6);
    if heap <= batches {
        return Ok(node);
    }
    let reason = format!("top_k=[{wanted} rows: batches {batches:.2} ms < heap {heap:.2} ms]");
    own.reasons.push(reason);
    Ok(Arc::new(BatchTopKExec::try_new(sort)?))
}

/// Whether anything below `sort` reads its dynamic filter.
fn prunes_scans(sort: &Plan) -> Result<bool> {
    let filters = sort.dynamic_expressions_produced();
    let ids = Vec::from_iter(filters.iter().map(|filter| filter.expression_id()));
    sort.children()[0].exists(|node| {
        let mut reads = false;
        node.apply_expressions(&mut |expr| {
            reads |= expr.exists(|part| Ok(ids.contains(&part.expression_id())))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(reads)
    })
}
