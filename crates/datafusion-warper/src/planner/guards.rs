use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::operator::Plan;
use crate::options::WarperOptions;
use crate::physical::guards::pruning::guard_pruning;
use crate::physical::guards::top_groups::guard_top_groups;

/// Adds guards to the filters and limits that DataFusion's rules have pushed down. It runs on every
/// statement.
#[derive(Debug)]
pub(crate) struct GuardRule {
    pub on_cluster: bool,
}

impl PhysicalOptimizerRule for GuardRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if (config.extensions.get::<WarperOptions>()).is_some_and(|options| !options.enabled) {
            return Ok(plan);
        }
        let guarded = plan.transform_up(|node| guard_pruning(node, self.on_cluster))?;
        guard_top_groups(guarded.data)
    }

    fn name(&self) -> &str {
        "warper_guards"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
