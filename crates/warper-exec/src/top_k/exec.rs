use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs, displayable,
    replace_children_if_necessary,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::candidates::Candidates;
use super::cutoff::ScanFilter;
use super::zeros::{by_heap, needs_heap};
use crate::batches::replay;
use crate::dictionaries::has_narrow;
use crate::wrapper;

/// A [`SortExec`] with a limit, which selects among batches of rows in place of keeping a heap.
///
/// It holds about twice the limit's rows, and gives scans a dynamic filter as the heap does.
#[derive(Debug)]
pub struct BatchTopKExec {
    sort: Arc<SortExec>,
    metrics: ExecutionPlanMetricsSet,
    scan_filter: Arc<ScanFilter>,
}

impl BatchTopKExec {
    /// Whether this operator can stand in for `sort`. It does not on a partly sorted input, where
    /// the heap stops early.
    pub fn can_replace(sort: &SortExec) -> bool {
        let (input, schema) = (sort.input(), sort.input().schema());
        let is_plain = |key: &PhysicalSortExpr| {
            let data_type = key.expr.data_type(&schema);
            !is_volatile(&key.expr) && data_type.is_ok_and(|t| t.is_primitive() || t.is_string())
        };
        let is_partly_sorted =
            (input.equivalence_properties()).ordering_satisfy([sort.expr().first().clone()]);
        sort.fetch().is_some_and(|rows| rows > 0)
            && sort.expr().iter().all(is_plain)
            && matches!(is_partly_sorted, Ok(false))
            && !input.boundedness().is_unbounded()
            && !has_narrow(&schema)
            && !schema.fields().is_empty()
    }

    /// A stand-in for `sort`. Install it after all of DataFusion's rules, since nothing is pushed
    /// into it or through it.
    pub fn try_new(sort: Arc<SortExec>) -> Result<Self> {
        if !Self::can_replace(&sort) {
            return plan_err!(
                "not a plain top-k: {}",
                displayable(sort.as_ref()).one_line()
            );
        }
        let partitions = sort.properties().partitioning.partition_count();
        let scan_filter = ScanFilter::new(sort.dynamic_expressions_produced(), partitions);
        Ok(Self {
            scan_filter: Arc::new(scan_filter),
            metrics: ExecutionPlanMetricsSet::new(),
            sort,
        })
    }

    /// The sort's input, order and limit.
    pub fn sort(&self) -> &Arc<SortExec> {
        &self.sort
    }

    /// Wraps a rewritten `sort` again, unless DataFusion's heap suits its new input better.
    fn rewrap(sort: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        wrapper::rewrap(
            sort,
            &|sort: Arc<SortExec>| match Self::can_replace(&sort) {
                true => Ok(Arc::new(Self::try_new(sort)?)),
                false => Ok(sort),
            },
        )
    }
}

impl DisplayAs for BatchTopKExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.fetch().unwrap_or_default();
        write!(
            f,
            "{}: fetch={rows}, expr=[{}]",
            self.name(),
            self.sort.expr()
        )
    }
}

impl ExecutionPlan for BatchTopKExec {
    fn name(&self) -> &str {
        "BatchTopKExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.sort.properties()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.sort.input_distribution_requirements()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.sort.children()
    }

    fn fetch(&self) -> Option<usize> {
        self.sort.fetch()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.sort.apply_expressions(f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.sort.dynamic_expressions_produced()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Self::rewrap(replace_children_if_necessary(
            Arc::clone(&self.sort) as _,
            children,
        )?)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Self::rewrap(Arc::clone(&self.sort).reset_state()?)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.sort.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.sort.statistics_from_inputs(inputs, args)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (sort, scan_filter) = (Arc::clone(&self.sort), Arc::clone(&self.scan_filter));
        let consumer = MemoryConsumer::new(format!("BatchTopK[{partition}]"));
        let mut candidates = Candidates::new(
            self.sort.expr().clone(),
            self.fetch().unwrap_or(usize::MAX),
            context.session_config().batch_size(),
            Arc::clone(&scan_filter),
            consumer.register(context.memory_pool()),
        );
        let mut input = sort.input().execute(partition, Arc::clone(&context))?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let output = async move {
            let rows = loop {
                let batch = input.try_next().await?;
                let _timer = metrics.elapsed_compute().timer();
                match batch {
                    Some(batch) if needs_heap(sort.expr(), &batch)? => {
                        let read = replay([candidates.take_unsorted(), vec![batch]].concat());
                        scan_filter.end_partition();
                        break by_heap(&sort, read.chain(input).boxed(), context)?;
                    }
                    Some(batch) => candidates.offer(batch).await?,
                    None => {
                        drop(input);
                        let sorted = candidates.take_sorted(metrics.intermediate()).await?;
                        scan_filter.end_partition();
                        break sorted;
                    }
                }
            };
            Ok(rows.inspect_ok(move |batch| metrics.record_output(batch.num_rows())))
        };
        let output = RecordBatchStreamAdapter::new(self.schema(), output.try_flatten_stream());
        Ok(Box::pin(output))
    }
}
