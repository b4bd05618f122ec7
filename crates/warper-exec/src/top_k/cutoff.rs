use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array, make_comparator};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortColumn, filter_record_batch, take};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, IsNullExpr, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_plan::filter::batch_filter;

/// The keys of a row that no later row needs to tie with.
pub struct Cutoff {
    keys: Vec<ArrayRef>,
    /// A quick test of the first key, which every earlier row passes.
    pub bound: Option<PhysicalExprRef>,
}

impl Cutoff {
    pub fn new(order: &LexOrdering, keys: &[SortColumn], row: usize) -> Result<Self> {
        let row = UInt64Array::from_value(row as u64, 1);
        let keys = keys.iter().map(|key| take(&key.values, &row, None));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let (first, value) = (order.first(), ScalarValue::try_from_array(&keys[0], 0)?);
        let key = || Arc::clone(&first.expr);
        let binary = |left, op, right| Arc::new(BinaryExpr::new(left, op, right)) as _;
        let op = if first.options.descending {
            Operator::GtEq
        } else {
            Operator::LtEq
        };
        let is_null = Arc::new(IsNullExpr::new(key())) as _;
        let bound = match (value.is_null(), first.options.nulls_first) {
            (false, false) => Some(binary(key(), op, lit(value))),
            (false, true) => Some(binary(is_null, Operator::Or, binary(key(), op, lit(value)))),
            (true, true) => Some(is_null),
            (true, false) => None,
        };
        Ok(Self { keys, bound })
    }

    /// The rows of `batch` that come before this one.
    pub fn earlier(&self, order: &LexOrdering, mut batch: RecordBatch) -> Result<RecordBatch> {
        if let Some(bound) = &self.bound {
            batch = batch_filter(&batch, bound)?;
        }
        let comparators = order.iter().zip(&self.keys).map(|(key, own)| {
            let values = key.evaluate_to_sort_column(&batch)?.values;
            Ok(make_comparator(&values, own, key.options)?)
        });
        let comparators = comparators.collect::<Result<Vec<_>>>()?;
        let is_earlier = BooleanBuffer::collect_bool(batch.num_rows(), |row| {
            let mut orderings = comparators.iter().map(|compare| compare(row, 0));
            orderings.find(|ordering| ordering.is_ne()) == Some(Ordering::Less)
        });
        Ok(filter_record_batch(
            &batch,
            &BooleanArray::new(is_earlier, None),
        )?)
    }
}
