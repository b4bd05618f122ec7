use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::expressions::{CastExpr, Column, TryCastExpr};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use futures::stream::StreamExt;

use crate::batches::Batches;
use crate::dictionaries::{can_encode, conform, decoded_schema, has_narrow, is_narrow};
use crate::feed::Feed;

const ROW_NUMBER: &str = "probe_row_number";

/// Whether the join emits build rows after it has seen the whole probe side.
pub fn tracks_build_rows(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, Left | LeftSemi | LeftAnti | LeftMark | Full)
}

/// A join as it runs on disk: narrow dictionaries are decoded, and probe rows may be numbered.
pub struct Layout {
    /// The join, over empty placeholder inputs. It outputs the original join's columns, followed by
    /// the probe row's number if the layout is ordered.
    pub join: HashJoinExec,
    /// Whether the output is put back in the probe side's order.
    pub is_ordered: bool,
}

impl Layout {
    /// Whether `join` means the same on decoded inputs.
    pub fn suits(join: &HashJoinExec) -> bool {
        let (left, right) = (join.left.schema(), join.right.schema());
        let suits_keys = |(a, b): &(PhysicalExprRef, PhysicalExprRef)| {
            let are_columns = a.is::<Column>() && b.is::<Column>();
            are_columns || ignores_encoding(a, &left) && ignores_encoding(b, &right)
        };
        let suits_filter = |f: &JoinFilter| ignores_encoding(f.expression(), f.schema());
        join.on.iter().all(suits_keys)
            && join.filter.iter().all(suits_filter)
            && can_encode(&join.schema())
    }

    pub fn new(join: &HashJoinExec, keep_order: bool) -> Result<Self> {
        // Narrow dictionaries also need the order. Otherwise an output batch would mix values from
        // more dictionaries than the hash join's batches do, and could overflow in the next
        // operator that concatenates batches.
        let has_narrow_output = has_narrow(&join.right.schema()) && has_narrow(&join.schema());
        let is_ordered = (keep_order || has_narrow_output) && !tracks_build_rows(join.join_type);
        let left = decoded_schema(&join.left.schema());
        let mut right = decoded_schema(&join.right.schema());
        let mut projection = join.projection.as_deref().map(<[usize]>::to_vec);
        if is_ordered {
            let columns = build_join_schema(&left, &right, &join.join_type).1.len();
            // The row number is the probe side's last column. Only a mark column can follow it.
            let number = columns - usize::from(join.join_type == JoinType::RightMark);
            let shown = projection.unwrap_or_else(|| (0..columns).collect());
            let shown = shown.into_iter().map(|at| at + usize::from(at >= number));
            projection = Some(shown.chain([number]).collect());
            let number = Arc::new(Field::new(ROW_NUMBER, DataType::UInt64, false));
            let fields = right.fields().iter().cloned().chain([number]);
            right = Arc::new(Schema::new(Vec::from_iter(fields)));
        }
        let filter = join.filter.as_ref().map(|filter| {
            let columns = filter.column_indices().to_vec();
            let schema = decoded_schema(filter.schema());
            JoinFilter::new(Arc::clone(filter.expression()), columns, schema)
        });
        // A right join keeps unmatched rows in their place only if its input claims an order.
        let order = is_ordered.then(|| by_row_number(&right));
        let (left, right) = (Feed::empty(left, None), Feed::empty(right, order));
        let join = HashJoinExecBuilder::new(left, right, join.on.clone(), join.join_type)
            .with_filter(filter)
            .with_projection(projection)
            .with_null_equality(join.null_equality)
            .with_partition_mode(PartitionMode::CollectLeft)
            .build()?;
        Ok(Self { join, is_ordered })
    }

    pub fn build_rows(&self, input: Batches) -> Batches {
        stored(input, self.join.left.schema(), false)
    }

    pub fn probe_rows(&self, input: Batches) -> Batches {
        stored(input, self.join.right.schema(), self.is_ordered)
    }
}

/// The order of rows whose last column is their number.
pub fn by_row_number(schema: &Schema) -> LexOrdering {
    let number = Column::new(ROW_NUMBER, schema.fields().len() - 1);
    [PhysicalSortExpr::new_default(Arc::new(number))].into()
}

fn stored(input: Batches, schema: SchemaRef, is_numbered: bool) -> Batches {
    let mut next = 0;
    let batches = input.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        if is_numbered {
            let numbers = next..next + rows as u64;
            next = numbers.end;
            columns.push(Arc::new(UInt64Array::from_iter_values(numbers)));
        }
        conform(&columns, rows, &schema)
    });
    batches.boxed()
}

/// Whether `expr` does nothing with a narrow dictionary but cast it to something else.
fn ignores_encoding(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_cast = expr.is::<CastExpr>() || expr.is::<TryCastExpr>();
    let suits = |child: &PhysicalExprRef| {
        is_cast && child.is::<Column>() || ignores_encoding(child, schema)
    };
    expr.data_type(schema).is_ok_and(|own| !is_narrow(&own))
        && expr.children().into_iter().all(suits)
}
