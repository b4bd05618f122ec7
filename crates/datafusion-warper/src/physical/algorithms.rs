//! A hash join, restated as one of DataFusion's other joins.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, conjunction};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

/// Whether every algorithm treats the join alike: an inner join on integer, date or string
/// columns, where NULLs match nothing.
pub(super) fn is_plain_inner(join: &HashJoinExec) -> bool {
    let schema = join.left.schema();
    let is_plain_key = |(left, right): &(Arc<dyn PhysicalExpr>, Arc<dyn PhysicalExpr>)| {
        let data_type = left.data_type(&schema);
        left.is::<Column>()
            && right.is::<Column>()
            && data_type.is_ok_and(|t| t.is_integer() || t.is_string() || t == DataType::Date32)
    };
    join.join_type == JoinType::Inner
        && join.null_equality == NullEquality::NullEqualsNothing
        && join.filter.is_none()
        && join.projection.is_none()
        && join.fetch().is_none()
        && join.on.iter().all(is_plain_key)
}

/// Whether a scan below `join` may skip rows by a hash join's dynamic filter.
pub(super) fn may_prune(join: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    join.exists(|node| {
        Ok(match node.downcast_ref::<DataSourceExec>() {
            Some(scan) => !scan.data_source().is::<MemorySourceConfig>(),
            None => node.children().is_empty() && !node.is::<PlaceholderRowExec>(),
        })
    })
}

/// Whether each input is in key order, as `ORDER BY` leaves it.
pub(super) fn sorted_inputs(join: &HashJoinExec) -> Result<[bool; 2]> {
    let sorted = |input: &Arc<dyn ExecutionPlan>, keys: Vec<&Arc<dyn PhysicalExpr>>| {
        if input.output_ordering().is_none() {
            return Ok(false);
        }
        let order = keys
            .into_iter()
            .map(|key| PhysicalSortExpr::new(Arc::clone(key), KEY_ORDER));
        input.equivalence_properties().ordering_satisfy(order)
    };
    let (left, right) = join.on.iter().map(|(left, right)| (left, right)).unzip();
    Ok([sorted(&join.left, left)?, sorted(&join.right, right)?])
}

const KEY_ORDER: SortOptions = SortOptions {
    descending: false,
    nulls_first: false,
};

/// `join` must be a plain inner join.
pub(super) fn sort_merge(join: &HashJoinExec) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(SortMergeJoinExec::try_new(
        Arc::clone(&join.left),
        Arc::clone(&join.right),
        join.on.clone(),
        None,
        JoinType::Inner,
        vec![KEY_ORDER; join.on.len()],
        NullEquality::NullEqualsNothing,
    )?))
}

/// `join` must be a plain inner join.
pub(super) fn nested_loop(join: &HashJoinExec, swap: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let lefts = join
        .on
        .iter()
        .map(|(left, _)| (left, &join.left, JoinSide::Left));
    let rights = join
        .on
        .iter()
        .map(|(_, right)| (right, &join.right, JoinSide::Right));
    let columns = lefts.chain(rights).filter_map(|(key, input, side)| {
        let index = key.downcast_ref::<Column>()?.index();
        Some((
            ColumnIndex { index, side },
            input.schema().field(index).clone(),
        ))
    });
    let (indices, fields): (Vec<_>, Vec<_>) = columns.unzip();
    let column = |at: usize| Arc::new(Column::new(fields[at].name(), at)) as _;
    let keys = join.on.len();
    let equal = |at| Arc::new(BinaryExpr::new(column(at), Operator::Eq, column(keys + at))) as _;
    let predicate = conjunction((0..keys).map(equal));
    let join = NestedLoopJoinExec::try_new(
        Arc::clone(&join.left),
        Arc::clone(&join.right),
        Some(JoinFilter::new(
            predicate,
            indices,
            Arc::new(Schema::new(fields)),
        )),
        &JoinType::Inner,
        None,
    )?;
    if swap {
        join.swap_inputs()
    } else {
        Ok(Arc::new(join))
    }
}
