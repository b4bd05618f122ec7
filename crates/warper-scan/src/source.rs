use std::any::Any;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use warper_core::{Evaluator, Opaque};

use crate::{Result, ScanError};

/// A stream of batches.
pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// A table that can be read any number of times.
pub trait BatchSource: Send + Sync {
    /// All of the table's columns.
    fn schema(&self) -> SchemaRef;

    /// Streams every row, with the given columns in the given order.
    fn scan(&self, columns: &[usize]) -> Result<Batches<'_>>;

    /// Streams a spread-out part of a large table, and gives the row count of the whole.
    /// `None` if the table is small, or a part costs as much to read as the whole.
    fn scan_part(&self, _columns: &[usize]) -> Result<Option<(Batches<'_>, usize)>> {
        Ok(None)
    }
}

/// Evaluates an [`Opaque`] condition.
pub trait RowFilter: Any + Send + Sync {
    /// The rows for which the condition is true, given [`Opaque::columns`] in their order.
    fn mask(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer>;
}

/// Wraps a filter so that an [`Opaque`] condition can carry it.
pub fn evaluator(filter: impl RowFilter) -> Evaluator {
    Evaluator::new(Box::new(filter) as Box<dyn RowFilter>)
}

/// The filter that an [`Opaque`] condition carries.
pub fn row_filter<C>(opaque: &Opaque<C>) -> Result<&dyn RowFilter> {
    let filter = opaque.evaluator.get::<Box<dyn RowFilter>>();
    filter
        .map(Box::as_ref)
        .ok_or_else(|| ScanError::Unsupported("a condition with no evaluator".into()))
}

/// A table held in memory.
#[derive(Clone, Debug)]
pub struct MemorySource {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl MemorySource {
    /// A table of `batches`, which all have `schema`.
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches }
    }
}

impl From<RecordBatch> for MemorySource {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), vec![batch])
    }
}

impl BatchSource for MemorySource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn scan(&self, columns: &[usize]) -> Result<Batches<'_>> {
        let columns = columns.to_vec();
        let batches = self.batches.iter();
        Ok(Box::new(batches.map(move |b| Ok(b.project(&columns)?))))
    }
}
