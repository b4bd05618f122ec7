//! Counts the pairs that a join tries. Only the join's filter sees the pairs that are rejected, so
//! the filter is wrapped in an expression that counts them.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};

use super::rows::WatchedExec;
use super::{Plan, Watcher};
use crate::SpillingJoinExec;

/// Makes `node` report to `watcher` how many pairs its filter tests. A node that is not one of
/// DataFusion's joins or a spilling join, or that has no filter, is returned unchanged.
pub fn watch_pairs(node: Plan, watcher: &Arc<dyn Watcher>) -> Result<Plan> {
    let watched = |filter: &JoinFilter| {
        let condition = Arc::new(WatchedCondition {
            condition: Arc::clone(filter.expression()),
            watcher: Arc::clone(watcher),
        });
        let (columns, schema) = (filter.column_indices(), filter.schema());
        Some(JoinFilter::new(
            condition,
            columns.into(),
            Arc::clone(schema),
        ))
    };
    if let Some(outer) = (node.as_ref() as &dyn Any).downcast_ref::<WatchedExec>() {
        Ok(outer.around(watch_pairs(Arc::clone(&outer.node), watcher)?))
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        let join = NestedLoopJoinExecBuilder::from(join).with_filter(watched(filter));
        Ok(Arc::new(join.build()?))
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        join.builder().with_filter(watched(filter)).build_exec()
    } else if let Some(own) = node.downcast_ref::<SpillingJoinExec>()
        && let Some(filter) = own.join().filter()
    {
        let join = own.join().builder().with_filter(watched(filter)).build()?;
        Ok(Arc::new(SpillingJoinExec::try_new(&join, own.options())?))
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        let mut join = join.clone();
        join.filter = watched(filter);
        Ok(Arc::new(join))
    } else {
        Ok(node)
    }
}

/// A join filter that counts the pairs it tests. It displays, compares and hashes as `condition`.
#[derive(Debug)]
struct WatchedCondition {
    condition: PhysicalExprRef,
    watcher: Arc<dyn Watcher>,
}

impl PhysicalExpr for WatchedCondition {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.watcher.count(batch.num_rows())?;
        self.condition.evaluate(batch)
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.condition.return_field(schema)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.condition]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self {
            condition: Arc::clone(&children[0]),
            watcher: Arc::clone(&self.watcher),
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}

impl fmt::Display for WatchedCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.condition)
    }
}

impl PartialEq for WatchedCondition {
    fn eq(&self, other: &Self) -> bool {
        *self.condition == *other.condition
    }
}

impl Eq for WatchedCondition {}

impl Hash for WatchedCondition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}
