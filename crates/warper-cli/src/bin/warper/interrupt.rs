//! Dropping a query stops it only where it waits. A join whose filter passes no pair may not wait
//! for hours, so each such filter first asks whether it should stop.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};

/// The last rule of a session. It holds the flag of the statement that is running.
#[derive(Debug, Default)]
pub struct Interrupt(Mutex<Arc<AtomicBool>>);

impl Interrupt {
    /// Fails the joins of every plan until [`Self::resume`]. Says whether it was already doing so.
    pub fn stop(&self) -> bool {
        self.flag().swap(true, Relaxed)
    }

    /// Lets new plans run, and says whether the earlier ones were stopped. Those stay so.
    pub fn resume(&self) -> bool {
        let mut flag = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *flag).load(Relaxed)
    }

    fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn stoppable(&self, filter: &JoinFilter) -> Option<JoinFilter> {
        let condition = Arc::new(Stoppable {
            condition: Arc::clone(filter.expression()),
            is_stopped: self.flag(),
        });
        let (columns, schema) = (filter.column_indices(), filter.schema());
        Some(JoinFilter::new(
            condition,
            columns.into(),
            Arc::clone(schema),
        ))
    }
}

impl PhysicalOptimizerRule for Interrupt {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let stoppable = plan.transform_up(|node| {
            if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
                && let Some(filter) = join.filter()
            {
                let join =
                    NestedLoopJoinExecBuilder::from(join).with_filter(self.stoppable(filter));
                Ok(Transformed::yes(Arc::new(join.build()?) as _))
            } else if let Some(join) = node.downcast_ref::<HashJoinExec>()
                && let Some(filter) = join.filter()
            {
                let join = join.builder().with_filter(self.stoppable(filter));
                join.build_exec().map(Transformed::yes)
            } else {
                Ok(Transformed::no(node))
            }
        });
        Ok(stoppable?.data)
    }

    fn name(&self) -> &str {
        "interruptible_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// It shows, compares and hashes as its condition does.
#[derive(Debug)]
struct Stoppable {
    condition: PhysicalExprRef,
    is_stopped: Arc<AtomicBool>,
}

impl PhysicalExpr for Stoppable {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        match self.is_stopped.load(Relaxed) {
            // Warper does not hold an error of this kind against its plan.
            true => Err(io::Error::from(io::ErrorKind::Interrupted).into()),
            false => self.condition.evaluate(batch),
        }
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
            is_stopped: Arc::clone(&self.is_stopped),
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}

impl fmt::Display for Stoppable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.condition)
    }
}

impl PartialEq for Stoppable {
    fn eq(&self, other: &Self) -> bool {
        *self.condition == *other.condition
    }
}

impl Eq for Stoppable {}

impl Hash for Stoppable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}
