use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter;
use datafusion::common::{JoinSide, JoinType, Result};

use super::condition::Condition;

/// Which of some rows have a match.
#[derive(Debug)]
pub struct Marks(Vec<AtomicU64>);

impl Marks {
    pub fn new(rows: usize) -> Self {
        Self(Vec::from_iter((0..rows.div_ceil(64)).map(|_| 0.into())))
    }

    pub fn set(&self, row: usize) {
        // Reading first keeps the partitions from taking the word from each other's caches.
        if !self.get(row) {
            self.0[row / 64].fetch_or(1 << (row % 64), Relaxed);
        }
    }

    fn get(&self, row: usize) -> bool {
        self.0[row / 64].load(Relaxed) >> (row % 64) & 1 == 1
    }

    /// What the join gives for the rows of one side, apart from their pairs. The first of `batch`
    /// is row `first` of these marks.
    pub fn rows(
        &self,
        condition: &Condition,
        side: JoinSide,
        batch: &RecordBatch,
        first: usize,
    ) -> Result<RecordBatch> {
        let matched = BooleanBuffer::collect_bool(batch.num_rows(), |row| self.get(first + row));
        let given = BooleanArray::from(match condition.join_type {
            JoinType::LeftSemi | JoinType::RightSemi => matched.clone(),
            JoinType::LeftMark | JoinType::RightMark => BooleanBuffer::new_set(matched.len()),
            _ => !&matched,
        });
        let (schema, rows) = (&condition.schema, given.true_count());
        let columns = condition.outputs.iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| match column.side {
            JoinSide::None => Ok(Arc::new(BooleanArray::from(matched.clone())) as ArrayRef),
            own if own == side => filter(batch.column(column.index), &given),
            _ => Ok(new_null_array(field.data_type(), rows)),
        });
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(schema),
            columns,
            &options,
        )?)
    }
}
