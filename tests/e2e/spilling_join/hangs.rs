//! A join with a dynamic filter waits for its partitions, which its parent may never poll.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::JoinType;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, common};
use datafusion::prelude::SessionConfig;

use super::{input, join, spilling};
use crate::forced::{Replace, session};
use crate::operators::{rows_of, sorted_rows};

/// A finished hash join of four partitions, with a dynamic filter on its Parquet probe side.
async fn filtering_join(
    folder: &tempfile::TempDir,
    mode: PartitionMode,
    kind: &str,
) -> Arc<dyn ExecutionPlan> {
    let threshold = if mode == PartitionMode::CollectLeft {
        1 << 30
    } else {
        0
    };
    let config = SessionConfig::new()
        .with_target_partitions(4)
        .with_batch_size(100)
        .set_bool("datafusion.optimizer.join_reordering", false)
        .set_usize(
            "datafusion.optimizer.hash_join_single_partition_threshold",
            threshold,
        )
        .set_usize(
            "datafusion.optimizer.hash_join_single_partition_threshold_rows",
            threshold,
        );
    let context = session(config, 1 << 30, Replace::Nothing).unwrap();
    let file = folder.path().join("t.parquet").display().to_string();
    rows_of(
        &context,
        &format!("COPY (SELECT value::int AS key FROM range(4000)) TO '{file}'"),
    )
    .await;
    context
        .register_parquet("t", &file, Default::default())
        .await
        .unwrap();
    let sql =
        format!("SELECT * FROM t a {kind} JOIN (SELECT DISTINCT key FROM t) b ON a.key = b.key");
    let plan = warper_sql::sql(&context, &sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    assert_eq!(plan.downcast_ref::<HashJoinExec>().unwrap().mode, mode);
    assert_eq!(plan.dynamic_expressions_produced().len(), 1);
    assert_eq!(plan.properties().partitioning.partition_count(), 4);
    plan
}

async fn count_rows(plan: &dyn ExecutionPlan, partition: usize) -> usize {
    let rows = common::collect(
        plan.execute(partition, Arc::new(TaskContext::default()))
            .unwrap(),
    );
    let rows = tokio::time::timeout(Duration::from_secs(60), rows).await;
    sorted_rows(&rows.expect("it waits for other partitions").unwrap()).len()
}

#[tokio::test]
async fn a_broadcast_joins_partitions_do_not_wait_for_each_other() {
    let folder = tempfile::tempdir().unwrap();
    for kind in ["INNER", "LEFT"] {
        for budget in [1 << 30, 10_000] {
            let plain = filtering_join(&folder, PartitionMode::CollectLeft, kind).await;
            let plan = spilling(plain.downcast_ref().unwrap(), budget, None);
            let mut rows = 0;
            for partition in 0..4 {
                rows += count_rows(plan.as_ref(), partition).await;
            }
            assert_eq!(rows, 4000, "{kind}, {budget}");
        }
    }
}

#[tokio::test]
async fn a_partition_that_is_dropped_unread_releases_the_join_that_it_builds_on() {
    let folder = tempfile::tempdir().unwrap();
    let below = filtering_join(&folder, PartitionMode::Partitioned, "INNER").await;
    let above = join(below, input(&[], 4, 1), JoinType::LeftAnti)
        .with_partition_mode(PartitionMode::Partitioned);
    let plan = spilling(&above.build().unwrap(), 1 << 30, None);
    for partition in 1..4 {
        drop(
            plan.execute(partition, Arc::new(TaskContext::default()))
                .unwrap(),
        );
    }
    assert!((800..1200).contains(&count_rows(plan.as_ref(), 0).await));
}
