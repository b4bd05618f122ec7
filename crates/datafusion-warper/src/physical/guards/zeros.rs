//! A sort puts -0.0 before 0.0, but a sort-merge join treats them as equal. So if another key
//! follows a float key, that key is out of order among the zeros, and the join loses pairs.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode, SortMergeJoinExec};

use crate::compat::projection_of;
use crate::operator::Plan;
use crate::tables::has_floats;

/// Makes such a join a hash join. It must run before sorts and repartitions are added.
pub(super) fn guard_zeros(node: Plan) -> Result<Plan> {
    let Some(join) = node.downcast_ref::<SortMergeJoinExec>() else {
        return Ok(node);
    };
    let (schema, mut leading) = (join.left().schema(), join.on().iter().rev().skip(1));
    if !leading.any(|(key, _)| key.data_type(&schema).is_ok_and(|key| has_floats(&key))) {
        return Ok(node);
    }
    let [left, right] = [join.left(), join.right()].map(Arc::clone);
    HashJoinExecBuilder::new(left, right, join.on().to_vec(), join.join_type())
        .with_filter(join.filter().clone())
        .with_projection(projection_of(join))
        .with_null_equality(join.null_equality())
        .with_partition_mode(PartitionMode::Partitioned)
        .build_exec()
}
