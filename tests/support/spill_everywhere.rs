//! A session in which every hash join is a spilling join, with no estimates involved.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::{SessionConfig, SessionContext};
use warper_exec::{SpillOptions, SpillingJoinExec};

#[derive(Debug)]
struct SpillEverywhere(SpillOptions);

impl PhysicalOptimizerRule for SpillEverywhere {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replace = |node: Arc<dyn ExecutionPlan>| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if SpillingJoinExec::can_replace(join) => Ok(Transformed::yes(Arc::new(
                SpillingJoinExec::try_new(join, self.0)?,
            )
                as _)),
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "spill_everywhere"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A session with a greedy pool of `pool` bytes. With no `budget` for each join, it is stock.
pub fn session(
    config: SessionConfig,
    pool: usize,
    budget: Option<usize>,
) -> Result<SessionContext> {
    let mut rules = PhysicalOptimizer::new().rules;
    if let Some(budget) = budget {
        let anchor = rules
            .iter()
            .position(|rule| rule.name() == "join_selection");
        let options = SpillOptions {
            budget,
            partitions_from_start: None,
        };
        rules.insert(
            anchor.expect("a built-in rule") + 1,
            Arc::new(SpillEverywhere(options)),
        );
    }
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(
            RuntimeEnvBuilder::new()
                .with_memory_limit(pool, 1.0)
                .build_arc()?,
        )
        .with_physical_optimizer_rules(rules);
    Ok(SessionContext::new_with_state(state.build()))
}
