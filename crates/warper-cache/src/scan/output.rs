//! Makes batches of the session's size from what is left of each block.

use std::collections::VecDeque;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{BatchCoalescer, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;

use super::layout::batch_of;
use crate::block::{BLOCK_ROWS, with_own_text};

pub(super) struct Output {
    batch_size: usize,
    /// Concatenates small batches, if the columns' types allow it.
    coalescer: Option<BatchCoalescer>,
    ready: VecDeque<RecordBatch>,
}

impl Output {
    pub fn new(schema: &SchemaRef, batch_size: usize) -> Self {
        // Two dictionaries together may have more values than their keys can name.
        let may_overflow =
            |own: &DataType| own.is_nested() || matches!(own, DataType::Dictionary(..));
        let fields = schema.fields();
        let may_join =
            !fields.is_empty() && !fields.iter().any(|own| may_overflow(own.data_type()));
        let coalescer = may_join.then(|| {
            BatchCoalescer::new(schema.clone(), batch_size)
                .with_biggest_coalesce_batch_size(Some(batch_size.min(BLOCK_ROWS) / 2))
        });
        Self {
            batch_size,
            coalescer,
            ready: VecDeque::new(),
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.batch_size >= BLOCK_ROWS {
            return self.push_whole(batch);
        }
        // A slice would pin the whole block, and a finite memory pool would be charged for that.
        for start in (0..batch.num_rows()).step_by(self.batch_size) {
            let end = batch.num_rows().min(start + self.batch_size);
            let rows = UInt32Array::from_iter_values(start as u32..end as u32);
            let copies = (batch.columns().iter()).map(|all| with_own_text(take(all, &rows, None)?));
            let copies = copies.collect::<Result<_>>()?;
            self.push_whole(batch_of(batch.schema_ref(), copies, rows.len())?)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok((self.coalescer.as_mut()).map_or(Ok(()), BatchCoalescer::finish_buffered_batch)?)
    }

    pub fn pop(&mut self) -> Option<RecordBatch> {
        match &mut self.coalescer {
            Some(coalescer) => coalescer.next_completed_batch(),
            None => self.ready.pop_front(),
        }
    }

    fn push_whole(&mut self, batch: RecordBatch) -> Result<()> {
        match &mut self.coalescer {
            Some(coalescer) => coalescer.push_batch(batch)?,
            None => self.ready.push_back(batch),
        }
        Ok(())
    }
}
