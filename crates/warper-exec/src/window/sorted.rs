use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches, partition};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, InputOrderMode, PlanProperties, StatisticsArgs, displayable,
    replace_children_if_necessary,
};
use futures::stream::{self, StreamExt, TryStreamExt};

use super::functions::{Function, is_plain};
use crate::batches::{Batches, replay};
use crate::dictionaries::has_narrow;
use crate::feed::Feed;
use crate::memory::Size;
use crate::wrapper;

/// A larger partition of the window is left to DataFusion's operator, which need not hold it whole.
const MAX_HELD_BYTES: usize = 64 << 20;

/// A [`BoundedWindowAggExec`] over sorted rows, which computes a batch of partitions at a time in
/// place of a row at a time. It has ranks, `lag`, `lead`, and running sums, counts and extremes.
#[derive(Debug)]
pub struct SortedWindowExec {
    plan: Arc<Windows>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug)]
struct Windows {
    stock: Arc<BoundedWindowAggExec>,
    functions: Vec<Function>,
    /// The `PARTITION BY` keys, followed by the `ORDER BY` keys.
    keys: Vec<PhysicalExprRef>,
    partition_keys: usize,
}

impl SortedWindowExec {
    /// Whether this operator can stand in for `window`.
    pub fn can_replace(window: &BoundedWindowAggExec) -> bool {
        Windows::of(window).is_some()
    }

    /// A stand-in for `window`. Install it after all of DataFusion's rules, since nothing is pushed
    /// into it or through it.
    pub fn try_new(window: &BoundedWindowAggExec) -> Result<Self> {
        let Some(plan) = Windows::of(window) else {
            return plan_err!("not a plain window: {}", displayable(window).one_line());
        };
        Ok(Self {
            plan: Arc::new(plan),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The window's input and functions.
    pub fn window(&self) -> &Arc<BoundedWindowAggExec> {
        &self.plan.stock
    }
}

impl Windows {
    fn of(window: &BoundedWindowAggExec) -> Option<Self> {
        let (calls, schema) = (window.window_expr(), window.input().schema());
        let (partition_keys, order) = (calls[0].partition_by(), calls[0].order_by());
        let mut keys = partition_keys.to_vec();
        keys.extend(order.iter().map(|key| Arc::clone(&key.expr)));
        let is_plain_key = |key: &PhysicalExprRef| {
            !is_volatile(key) && key.data_type(&schema).is_ok_and(|own| is_plain(&own))
        };
        let suits = window.input_order_mode == InputOrderMode::Sorted
            && calls
                .iter()
                .all(|call| call.partition_by() == partition_keys && call.order_by() == order)
            && keys.iter().all(is_plain_key)
            && !window.input().boundedness().is_unbounded()
            && !has_narrow(&schema);
        if !suits {
            return None;
        }
        let functions = calls
            .iter()
            .map(|call| Function::of(call.as_ref(), &schema));
        let functions = functions.collect::<Option<_>>()?;
        Some(Self {
            stock: Arc::new(window.clone()),
            partition_keys: partition_keys.len(),
            functions,
            keys,
        })
    }

    fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values = |key: &PhysicalExprRef| key.evaluate(batch)?.into_array(batch.num_rows());
        self.keys.iter().map(values).collect()
    }

    /// Where the last partition starts in a batch with these `keys`.
    fn last_start(&self, keys: &[ArrayRef], rows: usize) -> Result<usize> {
        // Most window partitions are short, so try the tail of the batch first.
        for tail in [rows.min(256), rows] {
            let keys = keys[..self.partition_keys].iter();
            let keys = Vec::from_iter(keys.map(|key| key.slice(rows - tail, tail)));
            if let [_, .., last] = &runs(&keys, tail)?[..] {
                return Ok(rows - tail + last.start);
            }
        }
        Ok(0)
    }

    /// Appends the functions' columns to `batches`, which must hold whole window partitions.
    fn compute(&self, batches: &[RecordBatch], batch_size: usize) -> Result<Vec<RecordBatch>> {
        let batch = concat_batches(&self.stock.input().schema(), batches)?;
        let (keys, rows) = (self.keys_of(&batch)?, batch.num_rows());
        if rows == 0 {
            return Ok(Vec::new());
        }
        let partitions = runs(&keys[..self.partition_keys], rows)?;
        let needs_peers = self.functions.iter().any(Function::needs_peers);
        let peers = if needs_peers {
            runs(&keys, rows)?
        } else {
            Vec::new()
        };
        let (schema, mut columns) = (self.stock.schema(), batch.columns().to_vec());
        for function in &self.functions {
            let data_type = schema.field(columns.len()).data_type();
            columns.push(function.evaluate(&batch, &partitions, &peers, data_type)?);
        }
        let all = RecordBatch::try_new(schema, columns)?;
        // The input is often one batch plus the tail of the previous one, which is best not split.
        let most = batch_size.saturating_mul(2);
        let firsts = (0..rows).step_by(most);
        Ok(firsts
            .map(|first| all.slice(first, most.min(rows - first)))
            .collect())
    }

    /// Runs DataFusion's operator on `rows`, which must start at the start of a window partition.
    fn by_stock(&self, rows: Batches, context: Arc<TaskContext>) -> Result<Batches> {
        let feed = Feed::of(self.stock.input().as_ref(), rows);
        let stock = replace_children_if_necessary(Arc::clone(&self.stock) as _, vec![feed])?;
        Ok(stock.execute(0, context)?.boxed())
    }
}

/// The stretches of `rows` rows in which `keys` stay the same.
fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<std::ops::Range<usize>>> {
    if keys.is_empty() {
        return Ok(std::iter::once(0..rows).collect());
    }
    Ok(partition(keys)?.ranges())
}

/// Whether a key has -0.0 or NaN. DataFusion's functions disagree on which of those values tie.
fn has_odd_float(keys: &[ArrayRef]) -> Result<bool> {
    for key in keys.iter().filter(|key| key.data_type().is_floating()) {
        let floats = cast(key, &DataType::Float64)?;
        let is_odd = |float: &f64| float.is_nan() || float.to_bits() == (-0.0_f64).to_bits();
        if floats
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .any(is_odd)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The state of one output partition of the operator.
struct Reading {
    plan: Arc<Windows>,
    input: Batches,
    /// The rows since the last known start of a partition of the window.
    held: Vec<RecordBatch>,
    size: Size,
    context: Arc<TaskContext>,
    metrics: BaselineMetrics,
}

impl Reading {
    /// Returns the next output rows, and the state to continue from unless the input is used up.
    async fn next(mut self) -> Result<(Batches, Option<Self>)> {
        let (plan, time) = (
            Arc::clone(&self.plan),
            self.metrics.elapsed_compute().clone(),
        );
        let batch_size = self.context.session_config().batch_size();
        while let Some(batch) = self.input.try_next().await? {
            let _timer = time.timer();
            let (keys, rows) = (plan.keys_of(&batch)?, batch.num_rows());
            if self.size.bytes > MAX_HELD_BYTES || has_odd_float(&keys)? {
                self.held.push(batch);
                let rest = replay(self.held).chain(self.input).boxed();
                return Ok((plan.by_stock(rest, self.context)?, None));
            }
            let last = plan.last_start(&keys, rows)?;
            if last == 0 {
                self.size = self.size.plus(&batch)?;
                self.held.push(batch);
                continue;
            }
            let mut whole = std::mem::replace(&mut self.held, vec![batch.slice(last, rows - last)]);
            whole.push(batch.slice(0, last));
            self.size = Size::default();
            return Ok((replay(plan.compute(&whole, batch_size)?), Some(self)));
        }
        let _timer = time.timer();
        Ok((replay(plan.compute(&self.held, batch_size)?), None))
    }
}

impl DisplayAs for SortedWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        wrapper::display(self.window().as_ref(), self.name(), [], format, f)
    }
}

impl ExecutionPlan for SortedWindowExec {
    fn name(&self) -> &str {
        "SortedWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.window().properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.window().children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.window().input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.window().required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.window().apply_expressions(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let stock = replace_children_if_necessary(Arc::clone(self.window()) as _, children)?;
        let own = stock
            .downcast_ref()
            .and_then(|window| Self::try_new(window).ok());
        Ok(match own {
            Some(own) => Arc::new(own),
            None => stock,
        })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.window().child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.window().statistics_from_inputs(inputs, args)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let reading = Reading {
            plan: Arc::clone(&self.plan),
            input: (self
                .window()
                .input()
                .execute(partition, Arc::clone(&context))?)
            .boxed(),
            held: Vec::new(),
            size: Size::default(),
            context,
            metrics: metrics.intermediate(),
        };
        let pieces = stream::try_unfold(Some(reading), |reading| async move {
            match reading {
                Some(reading) => reading.next().await.map(Some),
                None => Ok(None),
            }
        });
        let rows = pieces.try_flatten();
        let rows = rows.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
