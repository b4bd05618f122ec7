//! Runs Warper's own plan, with no fallback to hide a failure.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::SessionContext;

pub struct OwnPlan(Arc<dyn ExecutionPlan>);

impl OwnPlan {
    pub async fn of(ctx: &SessionContext, sql: &str) -> Self {
        let query = warper_sql::sql(ctx, sql).await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        let bare = plan.transform_up(|node| match node.name() {
            "FallbackExec" => Ok(Transformed::yes(Arc::clone(node.children()[0]))),
            _ => Ok(Transformed::no(node)),
        });
        Self(bare.unwrap().data)
    }

    pub fn text(&self) -> String {
        displayable(self.0.as_ref()).indent(false).to_string()
    }

    pub async fn run(&self, ctx: &SessionContext) -> Result<Vec<RecordBatch>> {
        collect(Arc::clone(&self.0), ctx.task_ctx()).await
    }
}

/// Runs `sql`, and counts the rows of the operators that have this name.
pub async fn rows_given(ctx: &SessionContext, sql: &str, operator: &str) -> usize {
    let (plan, mut rows) = (OwnPlan::of(ctx, sql).await, 0);
    plan.run(ctx).await.unwrap();
    let counted = plan.0.apply(|node| {
        if node.name() == operator {
            rows += node.metrics().unwrap().output_rows().unwrap();
        }
        Ok(TreeNodeRecursion::Continue)
    });
    counted.unwrap();
    rows
}
