use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{filter, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

/// Some rows of one input's batch.
#[derive(Clone)]
pub struct Picked<'a> {
    pub batch: &'a RecordBatch,
    pub rows: UInt32Array,
}

/// Rows of a join, before their columns are copied. A side that is missing is NULL.
pub struct Rows<'a> {
    pub sides: [Option<Picked<'a>>; 2],
    marks: Option<ArrayRef>,
}

impl<'a> Rows<'a> {
    pub fn pairs(batches: [&'a RecordBatch; 2], [left, right]: [Vec<u32>; 2]) -> Self {
        let picked = |batch, rows: Vec<u32>| {
            Some(Picked {
                batch,
                rows: rows.into(),
            })
        };
        Self {
            sides: [picked(batches[0], left), picked(batches[1], right)],
            marks: None,
        }
    }

    /// What the join outputs of one side's rows from `first` on, besides their pairs.
    pub fn alone(
        join_type: JoinType,
        side: JoinSide,
        batch: &'a RecordBatch,
        first: usize,
        matched: &[bool],
    ) -> Self {
        let outputs = outputs_alone(join_type, side);
        let rows = (first as u32..).zip(matched);
        let rows = rows.filter(|(_, matched)| outputs[usize::from(**matched)]);
        let mut sides = [None, None];
        sides[usize::from(side == JoinSide::Right)] = Some(Picked {
            batch,
            rows: UInt32Array::from_iter_values(rows.map(|(row, _)| row)),
        });
        let marks = || Arc::new(BooleanArray::from(matched.to_vec())) as _;
        Self {
            sides,
            marks: (outputs == [true; 2]).then(marks),
        }
    }

    pub fn len(&self) -> usize {
        let any = self.sides.iter().flatten().next();
        any.map_or(0, |side| side.rows.len())
    }

    /// Keeps the rows that pass `tests`, which are parts of `join_filter`. Each meets only the rows
    /// that passed those before it, which may be its guards.
    pub fn retain(&mut self, tests: &[PhysicalExprRef], join_filter: &JoinFilter) -> Result<()> {
        for test in tests {
            if self.len() == 0 {
                break;
            }
            let batch = self.batch(join_filter.schema(), join_filter.column_indices())?;
            let passed = test.evaluate(&batch)?.into_array(self.len())?;
            for side in self.sides.iter_mut().flatten() {
                side.rows = filter(&side.rows, as_boolean_array(&passed)?)?
                    .as_primitive()
                    .clone();
            }
        }
        Ok(())
    }

    pub fn batch(&self, schema: &SchemaRef, columns: &[ColumnIndex]) -> Result<RecordBatch> {
        let columns = columns.iter().zip(schema.fields()).map(|(column, field)| {
            let picked = &self.sides[usize::from(column.side == JoinSide::Right)];
            match (column.side, &self.marks, picked) {
                (JoinSide::None, Some(marks), _) => Ok(Arc::clone(marks)),
                (_, _, Some(picked)) => take(picked.batch.column(column.index), &picked.rows, None),
                (_, _, None) => Ok(new_null_array(field.data_type(), self.len())),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(self.len()));
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(schema),
            columns,
            &options,
        )?)
    }
}

/// Whether the join outputs a row of `side` by itself if it has no match, and if it has one.
pub fn outputs_alone(join_type: JoinType, side: JoinSide) -> [bool; 2] {
    match if side == JoinSide::Left {
        join_type
    } else {
        join_type.swap()
    } {
        JoinType::Left | JoinType::Full | JoinType::LeftAnti => [true, false],
        JoinType::LeftSemi => [false, true],
        JoinType::LeftMark => [true, true],
        _ => [false, false],
    }
}
