use std::cmp::Ordering;

use anyhow::Result;
use datafusion::arrow::array::make_comparator;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{
    SortColumn, concat_batches, lexsort_to_indices, take_record_batch,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use crate::floats::{floats, is_close};
use crate::ties::Candidates;

/// Whether `ours` is as valid an answer to `query` as `expected`, which `stock` gave. If rows may
/// tie, deciding that takes another query on `stock`.
pub async fn same_results(
    query: &LogicalPlan,
    stock: &SessionState,
    expected: &[RecordBatch],
    ours: &[RecordBatch],
) -> Result<bool> {
    let rows = |batches: &[RecordBatch]| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
    if rows(expected) != rows(ours) || rows(ours) == 0 {
        return Ok(rows(expected) == rows(ours));
    }
    let [expected, ours] =
        [expected, ours].map(|batches| concat_batches(batches[0].schema_ref(), batches));
    let (expected, ours) = (expected?, ours?);
    if same_in_order(&expected, &ours)? {
        return Ok(true);
    }
    let candidates = Candidates::of(query)?;
    let same_rows = same_in_order(&sorted(&expected)?, &sorted(&ours)?)?;
    match (same_rows, candidates.is_ordered(), candidates.is_limited()) {
        (true, false, _) => Ok(true),
        (false, _, false) => Ok(false),
        _ => candidates.allow(&ours, stock).await,
    }
}

fn same_in_order(left: &RecordBatch, right: &RecordBatch) -> Result<bool> {
    let mut columns = left.columns().iter().zip(right.columns());
    columns.try_fold(true, |same, (left, right)| {
        Ok(same && same_values(left, right)?)
    })
}

/// Sorts the rows, with float columns as the last keys, since floats may differ a little.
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
    let mut pairs = floats(left)?.into_iter().zip(floats(right)?);
    Ok(pairs.all(|(a, b)| is_close(a, b)))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    /// Whether the rows of `answer` are accepted as a result of `query`.
    async fn same(query: &str, answer: &str) -> bool {
        let ctx = SessionContext::new();
        let sql = async |sql| warper_sql::sql(&ctx, sql).await.unwrap();
        sql(
            "CREATE TABLE t (id BIGINT, n BIGINT) AS VALUES (1, 9), (2, 5), (3, 5), (4, 5), (5, 1)",
        )
        .await;
        let (query, answer) = (sql(query).await, sql(answer).await);
        let plan = query.logical_plan().clone();
        let expected = query.collect().await.unwrap();
        let answer = answer.collect().await.unwrap();
        let state = ctx.state();
        let same = super::same_results(&plan, &state, &expected, &answer);
        same.await.unwrap()
    }

    #[tokio::test]
    async fn order_matters_only_under_order_by_and_floats_may_differ_slightly() {
        let rounded = "VALUES (2, NULL), (1, 0.10000000000001)";
        assert!(same("VALUES (1, 0.1), (2, NULL)", rounded).await);
        assert!(!same("VALUES (1, 0.1)", "VALUES (1, 0.1001)").await);
        assert!(!same("VALUES (1), (1), (2)", "VALUES (1), (2), (2)").await);
        let ordered = "SELECT * FROM (VALUES (1), (2)) ORDER BY 1";
        assert!(!same(ordered, "VALUES (2), (1)").await);
        let sums = "SELECT * FROM (VALUES (1, 0.1), (2, 0.10000000000001), (3, 7.0)) ORDER BY 2";
        assert!(same(sums, "VALUES (2, 0.1), (1, 0.1), (3, 7.0)").await);
        assert!(!same(sums, "VALUES (3, 7.0), (1, 0.1), (2, 0.1)").await);
    }

    #[tokio::test]
    async fn ties_may_differ_but_no_row_may_be_wrong_or_out_of_place() {
        let top = "SELECT id, n FROM t ORDER BY n DESC LIMIT 2";
        let middle = "SELECT id FROM t ORDER BY -n LIMIT 2 OFFSET 2";
        let hidden = "SELECT id FROM t ORDER BY n";
        let any = "SELECT * FROM (SELECT id FROM t WHERE n = 5 LIMIT 2) AS some";
        let many = "SELECT value FROM range(9000) ORDER BY value / 8000 LIMIT 1";
        let grouped = "SELECT id FROM t GROUP BY id ORDER BY sum(n) DESC LIMIT 2";
        for (query, answer, is_right) in [
            (top, "(1, 9), (2, 5)", true),
            (top, "(1, 9), (4, 5)", true),
            (top, "(1, 9), (7, 5)", false),
            (top, "(4, 5), (1, 9)", false),
            (top, "(2, 5), (3, 5)", false),
            (top, "(1, 9)", false),
            (middle, "(4), (2)", true),
            (middle, "(4), (4)", false),
            (middle, "(4), (5)", false),
            (hidden, "(5), (4), (2), (3), (1)", true),
            (hidden, "(1), (2), (3), (4), (5)", false),
            (any, "(4), (3)", true),
            (any, "(4), (4)", false),
            (any, "(4), (1)", false),
            (many, "(7999)", true),
            (many, "(8000)", false),
            (grouped, "(1), (3)", true),
            (grouped, "(1), (4)", true),
            (grouped, "(1), (5)", false),
        ] {
            let answer = format!("VALUES {answer}");
            assert_eq!(same(query, &answer).await, is_right, "{query}: {answer}");
        }
    }
}
