use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::conjunction_opt;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use warper_vector::{Pair, Role};

/// The rows that some pairs refer to.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    /// The input that is indexed.
    pub side: JoinSide,
    pub indexed: &'a RecordBatch,
    pub queries: &'a RecordBatch,
}

impl Sides<'_> {
    /// One row for each pair.
    pub fn gather(
        self,
        pairs: &[Pair],
        schema: &SchemaRef,
        columns: &[ColumnIndex],
    ) -> Result<RecordBatch> {
        let rows = |role| UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.row(role)));
        let (indexed, queries) = (rows(Role::Indexed), rows(Role::Query));
        let column = |column: &ColumnIndex| match column.side == self.side {
            true => take(self.indexed.column(column.index), &indexed, None),
            false => take(self.queries.column(column.index), &queries, None),
        };
        let columns = columns.iter().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(pairs.len()));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(schema),
            columns,
            &options,
        )?)
    }
}

/// A part of a join's filter, on only the columns that it reads.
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
            read.extend(known.is_none().then_some(column.index()));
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

    /// How many pairs it is best given at a time. A distance copies its vectors as 64-bit floats.
    pub fn pairs_at_once(&self) -> usize {
        let mut fields = self.0.schema().fields().iter();
        match fields.all(|field| field.data_type().is_primitive()) {
            true => 4096,
            false => 512,
        }
    }

    /// Keeps the pairs that pass.
    pub fn retain(&self, sides: Sides, pairs: &mut Vec<Pair>) -> Result<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let tested = sides.gather(pairs, self.0.schema(), self.0.column_indices())?;
        let passed = self
            .0
            .expression()
            .evaluate(&tested)?
            .into_array(pairs.len())?;
        let passed = match passed.nulls() {
            Some(valid) => passed.as_boolean().values() & valid.inner(),
            None => passed.as_boolean().values().clone(),
        };
        *pairs = passed.set_indices().map(|at| pairs[at]).collect();
        Ok(())
    }
}
