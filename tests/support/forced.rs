//! Sessions that use Warper's operators wherever they can, with no estimates involved.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use warper_exec::{SimilarityJoinExec, SimilarityOptions, SpillOptions, SpillingJoinExec};

type Plan = Arc<dyn ExecutionPlan>;

/// Which of DataFusion's joins a session replaces.
#[derive(Clone, Copy, Debug)]
#[allow(dead_code, reason = "each benchmark uses one kind")]
pub enum Replace {
    Nothing,
    /// Replaces hash joins by spilling joins, each with this budget.
    HashJoins(usize),
    DistanceJoins(SimilarityOptions),
}

impl Replace {
    fn replacement(self, node: &Plan) -> Option<Plan> {
        Some(match self {
            Self::Nothing => return None,
            Self::HashJoins(budget) => {
                let options = SpillOptions {
                    budget,
                    expected_bytes: None,
                    start_on_disk: false,
                    keep_order: node.properties().output_ordering().is_some(),
                };
                Arc::new(SpillingJoinExec::try_new(node.downcast_ref()?, options).ok()?)
            }
            Self::DistanceJoins(options) => {
                Arc::new(SimilarityJoinExec::try_new(node.downcast_ref()?, options).ok()?)
            }
        })
    }
}

impl PhysicalOptimizerRule for Replace {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let replace = |node| {
            Ok(self
                .replacement(&node)
                .map_or(Transformed::no(node), Transformed::yes))
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "replace"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A session with a greedy pool of `pool` bytes.
pub fn session(config: SessionConfig, pool: usize, replace: Replace) -> Result<SessionContext> {
    let mut rules = PhysicalOptimizer::new().rules;
    let anchor = rules
        .iter()
        .position(|rule| rule.name() == "join_selection");
    let place = match replace {
        Replace::HashJoins(_) => rules.len(),
        _ => anchor.expect("a built-in rule") + 1,
    };
    rules.insert(place, Arc::new(replace));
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
