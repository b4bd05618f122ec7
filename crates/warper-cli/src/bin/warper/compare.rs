use std::cmp::Ordering;

use anyhow::Result;
use datafusion::arrow::array::make_comparator;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{
    SortColumn, cast, concat_batches, lexsort_to_indices, take_record_batch,
};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::LogicalPlan;

/// Sums of floats depend on the order of their terms.
const RELATIVE_TOLERANCE: f64 = 1e-9;

/// Whether two results of `plan` hold the same rows, with any `ORDER BY` keys in the same order.
pub fn same_results(
    plan: &LogicalPlan,
    left: &[RecordBatch],
    right: &[RecordBatch],
) -> Result<bool> {
    let rows = |batches: &[RecordBatch]| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
    if rows(left) != rows(right) || rows(left) == 0 {
        return Ok(rows(left) == rows(right));
    }
    let [left, right] =
        [left, right].map(|batches| concat_batches(batches[0].schema_ref(), batches));
    let (left, right) = (left?, right?);
    for at in order_columns(plan) {
        if !same_values(left.column(at), right.column(at))? {
            return Ok(false);
        }
    }
    let (left, right) = (sorted(&left)?, sorted(&right)?);
    let mut columns = left.columns().iter().zip(right.columns());
    columns.try_fold(true, |same, (left, right)| {
        Ok(same && same_values(left, right)?)
    })
}

/// The output columns that the query is ordered by.
fn order_columns(plan: &LogicalPlan) -> Vec<usize> {
    let mut node = plan;
    while let LogicalPlan::Projection(_) | LogicalPlan::Limit(_) = node {
        node = node.inputs()[0];
    }
    let LogicalPlan::Sort(sort) = node else {
        return Vec::new();
    };
    let keys = sort.expr.iter().filter_map(|key| key.expr.try_as_col());
    keys.filter_map(|key| plan.schema().maybe_index_of_column(key))
        .collect()
}

/// Floats sort last, since they may differ a little.
fn sorted(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    columns.sort_by_key(|column| column.data_type().is_floating());
    let keys = columns.into_iter().map(|values| SortColumn {
        values,
        options: None,
    });
    Ok(take_record_batch(
        batch,
        &lexsort_to_indices(&keys.collect::<Vec<_>>(), None)?,
    )?)
}

fn same_values(left: &ArrayRef, right: &ArrayRef) -> Result<bool> {
    if !left.data_type().is_floating() {
        let compare = make_comparator(left, right, Default::default())?;
        return Ok((0..left.len()).all(|row| compare(row, row) == Ordering::Equal));
    }
    let (left, right) = (
        cast(left, &DataType::Float64)?,
        cast(right, &DataType::Float64)?,
    );
    let mut pairs = left
        .as_primitive::<Float64Type>()
        .iter()
        .zip(right.as_primitive::<Float64Type>());
    Ok(pairs.all(|pair| match pair {
        (Some(a), Some(b)) => {
            a == b
                || a.is_nan() && b.is_nan()
                || (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().min(b.abs())
        }
        (a, b) => a == b,
    }))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    async fn same(left: &str, right: &str) -> bool {
        let ctx = SessionContext::new();
        let (left, right) = (
            warper_sql::sql(&ctx, left).await.unwrap(),
            warper_sql::sql(&ctx, right).await.unwrap(),
        );
        let plan = left.clone().into_optimized_plan().unwrap();
        super::same_results(
            &plan,
            &left.collect().await.unwrap(),
            &right.collect().await.unwrap(),
        )
        .unwrap()
    }

    #[tokio::test]
    async fn order_matters_only_under_order_by_and_floats_may_differ_slightly() {
        assert!(
            same(
                "VALUES (1, 0.1), (2, NULL)",
                "VALUES (2, NULL), (1, 0.10000000000001)"
            )
            .await
        );
        assert!(!same("VALUES (1, 0.1)", "VALUES (1, 0.1001)").await);
        assert!(!same("VALUES (1), (1), (2)", "VALUES (1), (2), (2)").await);
        assert!(
            !same(
                "SELECT * FROM (VALUES (1), (2)) ORDER BY 1",
                "VALUES (2), (1)"
            )
            .await
        );
    }
}
