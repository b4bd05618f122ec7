//! One batch of a join can hold a thread for minutes. So a worker's plans run on threads of their
//! own, which leaves those of its server free to answer pings.

use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use datafusion_distributed::{
    BroadcastExec, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
};
use futures::StreamExt;
use tokio::runtime::{Builder, Handle, Runtime};

type Plan = Arc<dyn ExecutionPlan>;

/// The runtime for plans. It has as many threads as the server's runtime, which the app sized for
/// its queries.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(Handle::current().metrics().num_workers())
        .thread_name("warper-query")
        .enable_all()
        .build()
});

pub(crate) fn on_query_threads(
    event: WorkerPlanRewriteEvent,
) -> Result<WorkerPlanRewriteEventResponse> {
    let moved = |plan: &Plan| Arc::new(OnQueryThreads(Arc::clone(plan))) as Plan;
    let root = &event.plan;
    // These two kinds of root must stay on top, because the worker replaces them with its own once
    // it knows who reads the task.
    let plan = match root.is::<RepartitionExec>() || root.is::<BroadcastExec>() {
        true => replace_children_if_necessary(Arc::clone(root), vec![moved(root.children()[0])])?,
        false => moved(root),
    };
    Ok(WorkerPlanRewriteEventResponse::new(plan))
}

/// Runs a node on the query threads. It looks like that node and adds no level to the plan, because
/// metrics are sent back by their position in the plan.
#[derive(Debug)]
struct OnQueryThreads(Plan);

impl DisplayAs for OnQueryThreads {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for OnQueryThreads {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.0.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.0.children()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(f)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let node = replace_children_if_necessary(Arc::clone(&self.0), children)?;
        Ok(Arc::new(Self(node)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let runtime = (RUNTIME.as_ref())
            .map_err(|error| exec_datafusion_err!("cannot start a worker's threads: {error}"))?;
        // Some nodes spawn their tasks before they are polled.
        let _entered = runtime.enter();
        let mut batches = self.0.execute(partition, context)?;
        let mut output = RecordBatchReceiverStream::builder(self.schema(), 1);
        let sender = output.tx();
        output.spawn(async move {
            while let Some(batch) = batches.next().await {
                if sender.send(Ok(batch?)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        Ok(output.build())
    }
}
