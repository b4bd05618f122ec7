use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Builder, RecordBatch, StringViewBuilder};
use arrow::datatypes::{DataType, SchemaRef};

use crate::{Result, Table};

/// DataFusion's batch size.
const BATCH_ROWS: usize = 8192;

/// Takes each batch of a table as it is finished.
pub type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// One value of a row.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Int(i32),
    Text(&'a str),
}

impl From<i32> for Cell<'_> {
    fn from(value: i32) -> Self {
        Self::Int(value)
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(value)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

enum Column {
    Int(Int32Builder),
    Text(StringViewBuilder),
}

/// Gathers a table's rows into batches.
pub struct Rows<'a> {
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: usize,
    sink: Sink<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(table: Table, sink: Sink<'a>) -> Self {
        let schema = table.schema();
        let columns = schema.fields().iter().map(|field| match field.data_type() {
            DataType::Int32 => Column::Int(Int32Builder::new()),
            _ => Column::Text(StringViewBuilder::new().with_fixed_block_size(1 << 15)),
        });
        Self {
            columns: columns.collect(),
            schema,
            rows: 0,
            sink,
        }
    }

    /// The `id` of the next generated row.
    pub fn next_id(&self) -> i32 {
        self.rows as i32 + 1
    }

    /// Adds a row. Each cell has its column's type.
    pub fn push(&mut self, cells: &[Cell<'_>]) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            match (column, *cell) {
                (Column::Int(column), Cell::Int(value)) => column.append_value(value),
                (Column::Int(column), Cell::Null) => column.append_null(),
                (Column::Text(column), Cell::Text(value)) => column.append_value(value),
                (Column::Text(column), Cell::Null) => column.append_null(),
                _ => unreachable!("a cell is not of its column's type"),
            }
        }
        self.rows += 1;
        match self.rows % BATCH_ROWS {
            0 => self.flush(),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        match self.rows % BATCH_ROWS {
            0 => Ok(()),
            _ => self.flush(),
        }
    }

    fn flush(&mut self) -> Result<()> {
        let columns = self.columns.iter_mut().map(|column| -> ArrayRef {
            match column {
                Column::Int(column) => Arc::new(column.finish()),
                Column::Text(column) => Arc::new(column.finish()),
            }
        });
        (self.sink)(RecordBatch::try_new(
            Arc::clone(&self.schema),
            columns.collect(),
        )?)
    }
}

/// Adds a row with the next `id`, followed by the given values.
macro_rules! push {
    ($rows:expr, $($value:expr),* $(,)?) => {{
        let id = $rows.next_id();
        $rows.push(&[id.into(), $($crate::rows::Cell::from($value)),*])
    }};
}
pub(crate) use push;
