use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::conjunction_opt;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

use super::position;

/// Pairs of a left and a right row, before their columns are copied.
pub struct Pairs<'a> {
    pub batches: [&'a RecordBatch; 2],
    pub rows: [UInt32Array; 2],
}

impl Pairs<'_> {
    pub fn len(&self) -> usize {
        self.rows[0].len()
    }

    /// Keeps the pairs that pass.
    pub fn retain(&mut self, test: &PairTest) -> Result<()> {
        let passed = test.passing(self)?;
        if passed.count_set_bits() < self.len() {
            for rows in &mut self.rows {
                *rows =
                    UInt32Array::from_iter_values(passed.set_indices().map(|at| rows.value(at)));
            }
        }
        Ok(())
    }

    /// Copies `columns` into a batch that has one row for each pair.
    pub(super) fn gather(
        &self,
        schema: &SchemaRef,
        columns: &[ColumnIndex],
    ) -> Result<RecordBatch> {
        let column = |column: &ColumnIndex| {
            let side = position(column.side);
            take(
                self.batches[side].column(column.index),
                &self.rows[side],
                None,
            )
        };
        let columns = columns.iter().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.len()));
        let schema = Arc::clone(schema);
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }
}

/// A part of a join's filter, with its schema narrowed to the columns that it reads.
#[derive(Debug)]
pub struct PairTest(JoinFilter);

impl PairTest {
    /// `None` if there is no conjunct.
    pub fn new(conjuncts: &[&PhysicalExprRef], filter: &JoinFilter) -> Result<Option<Self>> {
        let Some(test) = conjunction_opt(conjuncts.iter().copied().cloned()) else {
            return Ok(None);
        };
        let mut read = Vec::new();
        let test = test.transform_up(|part| {
            let Some(column) = part.downcast_ref::<Column>() else {
                return Ok(Transformed::no(part));
            };
            let known = read.iter().position(|&at| at == column.index());
            let at = known.unwrap_or(read.len());
            if known.is_none() {
                read.push(column.index());
            }
            Ok(Transformed::yes(
                Arc::new(Column::new(column.name(), at)) as _
            ))
        })?;
        let columns = read.iter().map(|&at| filter.column_indices()[at].clone());
        let schema = Arc::new(filter.schema().project(&read)?);
        Ok(Some(Self(JoinFilter::new(
            test.data,
            columns.collect(),
            schema,
        ))))
    }

    /// How many pairs to test at a time. The number is lower for columns that are not primitive,
    /// because a distance function copies its vectors as 64-bit floats.
    pub fn pairs_at_once(&self) -> usize {
        let mut fields = self.0.schema().fields().iter();
        match fields.all(|field| field.data_type().is_primitive()) {
            true => 4096,
            false => 512,
        }
    }

    pub fn passing(&self, pairs: &Pairs) -> Result<BooleanBuffer> {
        if pairs.len() == 0 {
            return Ok(BooleanBuffer::new_unset(0));
        }
        let tested = pairs.gather(self.0.schema(), self.0.column_indices())?;
        let passed = self.0.expression().evaluate(&tested)?;
        let passed = passed.into_array(pairs.len())?;
        let Some(values) = passed.as_boolean_opt() else {
            // The literal NULL may have no type.
            return Ok(BooleanBuffer::new_unset(pairs.len()));
        };
        Ok(match values.nulls() {
            Some(valid) => values.values() & valid.inner(),
            None => values.values().clone(),
        })
    }
}
