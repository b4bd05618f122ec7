//! Chooses the algorithm of a join on keys. The Warper paper calls this decision S2, the join type.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, conjunction};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::choice::{Chooser, Sizes};
use crate::operator::JoinAlgorithm;

impl Chooser<'_> {
    pub(super) fn may_partition(&self, join: &HashJoinExec) -> bool {
        let config = self.context.config_options();
        config.execution.target_partitions > 1
            && config.optimizer.repartition_joins
            && !join.null_aware
    }

    /// The algorithms that can run `join` and their costs, cheapest first. `sizes` describes the
    /// sides after the swap, if `swap` is set.
    pub(super) fn algorithms(
        &self,
        join: &HashJoinExec,
        sizes: Sizes,
        swap: bool,
        build_is_exact: bool,
    ) -> Result<Vec<(JoinAlgorithm, f64)>> {
        let costs = self.statement.costs;
        let Sizes {
            build,
            probe,
            output,
        } = sizes;
        let mut ways = vec![(
            JoinAlgorithm::BroadcastHash,
            costs.broadcast(build, probe, output),
        )];
        if self.may_partition(join) {
            if !self.may_broadcast(join.join_type, swap)
                || !build_is_exact && self.must_fit_broadcasts()
            {
                ways.clear();
            }
            ways.push((
                JoinAlgorithm::PartitionedHash,
                costs.partitioned(build, probe, output),
            ));
        }
        // Only a hash join is sure to finish in a finite pool.
        if !self.statement.memory.is_limited && is_plain_inner(join) {
            // Neither a nested loop nor a sort-merge join has a dynamic filter to prune a scan. A
            // nested loop also needs an exact build size, since on an underestimate it might never
            // end.
            if build_is_exact && !may_prune(&join.left)? && !may_prune(&join.right)? {
                ways.push((
                    JoinAlgorithm::NestedLoop,
                    costs.nested_loop(build, probe, output, 0.0),
                ));
            }
            let mut sorted = sorted_inputs(join)?;
            sorted.rotate_left(usize::from(swap));
            let merging = costs.sort_merge([build, probe], sorted, output);
            // A hash join puts dense integer keys in an array, and sorted inputs then walk that
            // array in order. So for one integer key, the merge must beat that cheaper hash join
            // too.
            let may_be_array = matches!(&join.on[..], [(key, _)]
                if key.data_type(&join.left.schema())?.is_integer());
            if !may_be_array || merging < costs.hash_join_in_order(build, probe, output) {
                ways.push((JoinAlgorithm::SortMerge, merging));
            }
        }
        ways.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(ways)
    }
}

/// Whether every algorithm treats the join alike: an inner join on integer, date or string
/// columns, where NULLs match nothing.
fn is_plain_inner(join: &HashJoinExec) -> bool {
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

/// Whether a scan in `input` may skip rows by a hash join's dynamic filter.
fn may_prune(input: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    input.exists(|node| {
        Ok(match node.downcast_ref::<DataSourceExec>() {
            Some(scan) => !scan.data_source().is::<MemorySourceConfig>(),
            None => node.children().is_empty() && !node.is::<PlaceholderRowExec>(),
        })
    })
}

/// Whether each input is in key order, as `ORDER BY` leaves it.
fn sorted_inputs(join: &HashJoinExec) -> Result<[bool; 2]> {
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

/// Turns `join`, which must be a plain inner join, into a sort-merge join.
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

/// Turns `join` into a nested loop, whose filter also compares the keys. The keys must be columns.
pub(super) fn nested_loop(join: &HashJoinExec) -> Result<NestedLoopJoinExec> {
    if join.null_aware || join.fetch().is_some() {
        return internal_err!("a nested loop has no NOT IN and no limit");
    }
    let (mut indices, mut fields) = join.filter().map_or_else(Default::default, |filter| {
        (
            filter.column_indices().to_vec(),
            filter.schema().fields().to_vec(),
        )
    });
    let mut add = |key: &Arc<dyn PhysicalExpr>, input: &Arc<dyn ExecutionPlan>, side| {
        let Some(key) = key.downcast_ref::<Column>() else {
            return internal_err!("the key {key} is not a column");
        };
        let index = key.index();
        indices.push(ColumnIndex { index, side });
        fields.push(Arc::clone(&input.schema().fields()[index]));
        Ok(Arc::new(Column::new(key.name(), fields.len() - 1)))
    };
    let equals = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let mut tests: Vec<Arc<dyn PhysicalExpr>> = Vec::new();
    for (left, right) in &join.on {
        let left = add(left, &join.left, JoinSide::Left)?;
        let right = add(right, &join.right, JoinSide::Right)?;
        tests.push(Arc::new(BinaryExpr::new(left, equals, right)));
    }
    tests.extend(join.filter().map(|filter| Arc::clone(filter.expression())));
    let filter = JoinFilter::new(conjunction(tests), indices, Arc::new(Schema::new(fields)));
    NestedLoopJoinExec::try_new(
        Arc::clone(&join.left),
        Arc::clone(&join.right),
        Some(filter),
        &join.join_type,
        join.projection.as_deref().map(<[usize]>::to_vec),
    )
}
