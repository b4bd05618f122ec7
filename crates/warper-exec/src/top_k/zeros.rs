//! Falls back to DataFusion's top-k heap when a sort key has -0.0.
//!
//! The heap sorts -0.0 before 0.0, but its cutoff treats them as equal and compares the next key.
//! So the result depends on the exact cutoff at each batch, which only a heap can reproduce.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::StreamExt;

use crate::batches::Batches;
use crate::feed::Feed;

/// Whether `batch` has -0.0 in any sort key but the last.
pub fn needs_heap(order: &LexOrdering, batch: &RecordBatch) -> Result<bool> {
    for key in &order[..order.len() - 1] {
        if key.expr.data_type(batch.schema_ref())?.is_floating() {
            let floats = key.evaluate_to_sort_column(batch)?.values;
            let floats = cast(&floats, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().values();
            if floats.iter().any(|f| f.to_bits() == (-0.0_f64).to_bits()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Runs one partition's `rows` through a new `SortExec` with the order and limit of `sort`.
pub fn by_heap(sort: &SortExec, rows: Batches, context: Arc<TaskContext>) -> Result<Batches> {
    let feed = Feed::empty(sort.schema(), None);
    feed.put(0, rows);
    let heap = SortExec::new(sort.expr().clone(), feed).with_fetch(sort.fetch());
    Ok(heap.execute(0, context)?.boxed())
}
