use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};

use super::Pairs;
use crate::wanted::Ranking;

/// The rows and columns that a join gives.
#[derive(Debug)]
pub struct Output {
    pub join_type: JoinType,
    pub schema: SchemaRef,
    /// Where each column comes from.
    pub columns: Vec<ColumnIndex>,
}

impl Output {
    pub fn of(join: &NestedLoopJoinExec) -> Self {
        let join_type = *join.join_type();
        let (_, all) = build_join_schema(&join.left().schema(), &join.right().schema(), &join_type);
        Self {
            join_type,
            schema: join.schema(),
            columns: match join.projection() {
                Some(projection) => projection.iter().map(|&at| all[at].clone()).collect(),
                None => all,
            },
        }
    }

    /// Whether the join gives its pairs, and not only the rows of one side.
    pub fn gives_pairs(&self) -> bool {
        self.join_type == JoinType::Inner || self.join_type.is_outer()
    }

    /// Whether the join must know which rows of `side` have a match.
    pub fn marks(&self, side: JoinSide) -> bool {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        let as_left = match side {
            JoinSide::Left => self.join_type,
            _ => self.join_type.swap(),
        };
        matches!(as_left, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }

    /// Whether `ranking` uses only the first pairs of each row of `side`. A group may span several
    /// rows of `side`, since the group's first pairs are among the first pairs of those rows.
    pub fn needs_only_first_pairs(&self, ranking: &Ranking, side: JoinSide) -> bool {
        let is_of_side = |key| {
            let mut read = collect_columns(key).into_iter();
            !is_volatile(key) && read.all(|column| self.columns[column.index()].side == side)
        };
        // If the other side is an outer side, dropping all pairs of one of its rows would wrongly
        // output that row padded with NULLs.
        self.gives_pairs() && !self.marks(side.negate()) && ranking.groups.iter().all(is_of_side)
    }

    pub fn of_pairs(&self, pairs: &Pairs) -> Result<RecordBatch> {
        pairs.gather(&self.schema, &self.columns)
    }

    /// The output, other than pairs, for a `batch` of a side whose matches are tracked: the padded
    /// rows of an outer join, or the rows of a semi, anti or mark join.
    pub fn of_marked(
        &self,
        side: JoinSide,
        batch: &RecordBatch,
        matched: BooleanBuffer,
    ) -> Result<RecordBatch> {
        let given = BooleanArray::from(match self.join_type {
            JoinType::LeftSemi | JoinType::RightSemi => matched.clone(),
            JoinType::LeftMark | JoinType::RightMark => BooleanBuffer::new_set(matched.len()),
            _ => !&matched,
        });
        let rows = given.true_count();
        let columns = self.columns.iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| match column.side {
            JoinSide::None => Ok(Arc::new(BooleanArray::from(matched.clone())) as ArrayRef),
            own if own == side => filter(batch.column(column.index), &given),
            _ => Ok(new_null_array(field.data_type(), rows)),
        });
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let schema = Arc::clone(&self.schema);
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }
}
