use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use warper_core::{Evaluator, Opaque, TableId};

use crate::{Result, ScanError};

/// A stream of batches.
pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// Some rows of a table, from all over it.
pub struct TablePart<'a> {
    /// The rows.
    pub batches: Batches<'a>,
    /// How many rows `batches` has.
    pub rows: usize,
    /// How many rows the whole table has.
    pub table_rows: usize,
}

/// A table that can be read any number of times.
pub trait BatchSource: Send + Sync {
    /// All of the table's columns.
    fn schema(&self) -> SchemaRef;

    /// Streams every row, with the given columns in the given order.
    fn scan(&self, columns: &[usize]) -> Result<Batches<'_>>;

    /// Called between the steps of long work on the table's rows. It may block to pause that work,
    /// or return an error to end it.
    fn checkpoint(&self) -> Result<()> {
        Ok(())
    }

    /// Streams a spread-out part of a large table.
    /// `None` if the table is small, or a part costs as much to read as the whole.
    fn scan_part(&self, _columns: &[usize]) -> Result<Option<TablePart<'_>>> {
        Ok(None)
    }

    /// Streams a few thousand rows, from a few places. `None` if that would take more than some
    /// milliseconds.
    fn glimpse(&self, _columns: &[usize]) -> Result<Option<TablePart<'_>>> {
        Ok(None)
    }
}

/// Evaluates an [`Opaque`] condition.
pub trait RowFilter: Any + Send + Sync {
    /// The rows for which the condition is true, given [`Opaque::columns`] in their order.
    fn mask(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer>;

    /// The values of the expression, if it is a key and not a condition.
    fn values(&self, _columns: &[ArrayRef], _rows: usize) -> Result<ArrayRef> {
        Err(ScanError::Unsupported("the values of a condition".into()))
    }

    /// Roughly how long one row takes, given the mean bytes of a value of each column. This decides
    /// how many sampled rows are tested, so it must be computed and never measured, or estimates
    /// would vary between runs.
    fn nanos_per_row(&self, column_widths: &[f64]) -> f64 {
        // One call, and one look at each byte.
        5.0 + column_widths.iter().sum::<f64>()
    }

    /// The memory that the filter holds, including any state that it keeps after it has run.
    fn bytes(&self) -> usize {
        size_of_val(self)
    }
}

/// Wraps a filter so that an [`Opaque`] condition can carry it.
pub fn evaluator(filter: impl RowFilter) -> Evaluator {
    let bytes = filter.bytes();
    Evaluator::new(Box::new(filter) as Box<dyn RowFilter>).holding(bytes)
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

/// Tables by name.
#[derive(Clone, Default)]
pub struct Sources(BTreeMap<TableId, Arc<dyn BatchSource>>);

impl Sources {
    /// Adds or replaces a table.
    pub fn insert(&mut self, table: TableId, source: Arc<dyn BatchSource>) {
        self.0.insert(table, source);
    }

    /// Drops the tables that fail `keep`.
    pub fn retain(&mut self, mut keep: impl FnMut(&TableId) -> bool) {
        self.0.retain(|table, _| keep(table));
    }

    /// The names of the tables.
    pub fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.0.keys()
    }

    /// One table.
    pub fn get(&self, table: &TableId) -> Result<&dyn BatchSource> {
        let source = self.0.get(table).map(Arc::as_ref);
        source.ok_or_else(|| ScanError::Unsupported(format!("the unknown table {table}")))
    }
}

impl FromIterator<(TableId, Arc<dyn BatchSource>)> for Sources {
    fn from_iter<I: IntoIterator<Item = (TableId, Arc<dyn BatchSource>)>>(tables: I) -> Self {
        Self(tables.into_iter().collect())
    }
}

/// The columns that a scan reads, and where each lands in its batches.
pub(crate) struct Projected(Vec<usize>);

impl Projected {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a usize>) -> Self {
        let columns: BTreeSet<usize> = columns.into_iter().copied().collect();
        Self(columns.into_iter().collect())
    }

    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }

    pub fn get<'a>(&self, batch: &'a RecordBatch, column: usize) -> &'a ArrayRef {
        batch.column(self.0.partition_point(|&read| read < column))
    }
}
