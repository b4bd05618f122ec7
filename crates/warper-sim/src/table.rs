use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use datafusion::arrow::compute::{concat, filter_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::MemTable;
use rand::RngExt;
use warper_core::{Domain, FeatureColumn, Random, TableId, Value};
use warper_scan::{BatchSource, MemorySource, Sources, value_at};

use crate::Result;
use crate::scenario::ScenarioFile;

/// A table in memory.
#[derive(Debug)]
pub struct Table {
    name: TableId,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The rows up to and including each batch.
    ends: Vec<usize>,
}

impl Table {
    /// A table of `batches`, which all have `schema`.
    pub fn new(name: TableId, schema: SchemaRef, mut batches: Vec<RecordBatch>) -> Self {
        batches.retain(|batch| batch.num_rows() > 0);
        let ends = batches.iter().scan(0, |rows, batch| {
            *rows += batch.num_rows();
            Some(*rows)
        });
        Self {
            ends: ends.collect(),
            name,
            schema,
            batches,
        }
    }

    /// Its name.
    pub fn name(&self) -> &TableId {
        &self.name
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Its rows.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The table as the scan kernels read it.
    pub fn source(&self) -> Arc<dyn BatchSource> {
        Arc::new(MemorySource::new(
            Arc::clone(&self.schema),
            self.batches.clone(),
        ))
    }

    /// The table as DataFusion reads it.
    pub(crate) fn provider(&self, partitions: usize) -> Result<Arc<MemTable>> {
        let schema = Arc::clone(&self.schema);
        Ok(Arc::new(MemTable::try_new(
            schema,
            self.partitioned(partitions),
        )?))
    }

    pub(crate) fn partitioned(&self, partitions: usize) -> Vec<Vec<RecordBatch>> {
        let part = |first| {
            self.batches
                .iter()
                .skip(first)
                .step_by(partitions)
                .cloned()
                .collect()
        };
        (0..partitions).map(part).collect()
    }

    /// The position of the column that the scenario names at `key`, in any letter case.
    pub(crate) fn column_named(
        &self,
        name: &str,
        source: &ScenarioFile,
        key: &str,
    ) -> Result<usize> {
        let names = || self.schema.fields().iter().map(|field| field.name());
        let exact = names().position(|known| known == name);
        let found = exact.or_else(|| names().position(|known| known.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| source.unknown(key, ("column", name), names()))
    }

    /// A row's batch, and its place in that.
    pub(crate) fn locate(&self, row: usize) -> (usize, usize) {
        let batch = self.ends.partition_point(|end| *end <= row);
        (
            batch,
            row + self.batches[batch].num_rows() - self.ends[batch],
        )
    }

    /// A row drawn uniformly, unless there is none.
    pub(crate) fn random_row(&self, random: &mut Random) -> Option<usize> {
        (self.rows() > 0).then(|| random.random_range(0..self.rows()))
    }

    pub(crate) fn value(&self, row: usize, column: usize) -> Option<Value> {
        let (batch, row) = self.locate(row);
        value_at(self.batches[batch].column(column), row)
    }

    /// A column's values, without its NULLs.
    pub(crate) fn values(&self, column: usize) -> impl Iterator<Item = Value> {
        let arrays = self.batches.iter().map(move |batch| batch.column(column));
        arrays.flat_map(|array| (0..array.len()).filter_map(|row| value_at(array, row)))
    }

    /// A column as models see it, unless it has no values that ranges apply to.
    pub(crate) fn feature(&self, column: usize) -> Option<FeatureColumn> {
        Some(FeatureColumn {
            table: self.name.clone(),
            column,
            domain: Domain::of(self.values(column))?,
        })
    }

    pub(crate) fn column(&self, column: usize) -> Result<ArrayRef> {
        let parts: Vec<_> = self
            .batches
            .iter()
            .map(|b| b.column(column).as_ref())
            .collect();
        Ok(if parts.is_empty() {
            new_empty_array(self.schema.field(column).data_type())
        } else {
            concat(&parts)?
        })
    }

    /// The rows for which `keep` is true.
    pub(crate) fn filtered(&self, keep: &BooleanArray) -> Result<Self> {
        let part = |(batch, end): (&RecordBatch, &usize)| {
            filter_record_batch(batch, &keep.slice(end - batch.num_rows(), batch.num_rows()))
        };
        let batches = self.batches.iter().zip(&self.ends).map(part);
        Ok(self.with_batches(batches.collect::<Result<_, _>>()?))
    }

    pub(crate) fn with_batches(&self, batches: Vec<RecordBatch>) -> Self {
        Self::new(self.name.clone(), Arc::clone(&self.schema), batches)
    }
}

/// One version of a data set's tables. Versions share the tables that they do not change.
#[derive(Clone, Debug, Default)]
pub struct Tables(BTreeMap<TableId, Arc<Table>>);

impl Tables {
    /// The tables, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.0.values()
    }

    /// The tables as the scan kernels read them.
    pub fn sources(&self) -> Sources {
        self.iter()
            .map(|table| (table.name.clone(), table.source()))
            .collect()
    }

    pub(crate) fn insert(&mut self, table: Table) {
        self.0.insert(table.name.clone(), Arc::new(table));
    }

    /// The table that the scenario names at `key`, in any letter case.
    pub(crate) fn named(
        &self,
        name: &str,
        source: &ScenarioFile,
        key: &str,
    ) -> Result<&Arc<Table>> {
        let found = self
            .iter()
            .find(|table| table.name.as_str().eq_ignore_ascii_case(name));
        found.ok_or_else(|| source.unknown(key, ("table", name), self.0.keys()))
    }
}

impl std::ops::Index<&TableId> for Tables {
    type Output = Arc<Table>;

    fn index(&self, name: &TableId) -> &Arc<Table> {
        &self.0[name]
    }
}

impl FromIterator<Table> for Tables {
    fn from_iter<I: IntoIterator<Item = Table>>(tables: I) -> Self {
        let named = tables
            .into_iter()
            .map(|table| (table.name.clone(), Arc::new(table)));
        Self(named.collect())
    }
}
