//! What the tests of operators and data sets share.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use proptest::test_runner::{Config, RngSeed};

pub use crate::rows::{rows_in_order, sorted_rows};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub async fn rows_of(context: &SessionContext, sql: &str) -> Vec<String> {
    sorted_rows(
        &warper_sql::sql(context, sql)
            .await
            .unwrap()
            .collect()
            .await
            .unwrap(),
    )
}

/// The bytes that the nodes called `name` have spilled.
pub fn spilled_bytes(plan: &dyn ExecutionPlan, name: &str) -> usize {
    let own = plan.metrics().filter(|_| plan.name() == name);
    let below = plan
        .children()
        .into_iter()
        .map(|child| spilled_bytes(child.as_ref(), name));
    own.and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0) + below.sum::<usize>()
}
