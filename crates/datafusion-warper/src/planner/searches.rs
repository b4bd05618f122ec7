use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::operator::Plan;
use crate::options::WarperOptions;

/// Runs vector searches of one table on the distance kernels. Such a search needs no estimate and
/// no fallback, so this rule also runs on the statements that Warper does not plan.
#[derive(Debug)]
pub(crate) struct SearchRule {
    /// On a cluster, the codec may not be able to serialise Warper's expressions.
    pub on_cluster: bool,
}

impl PhysicalOptimizerRule for SearchRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        match config.extensions.get::<WarperOptions>() {
            Some(options) if !(options.enabled && options.nearest) => Ok(plan),
            _ if self.on_cluster => warper_exec::with_nearest_rows(plan),
            _ => warper_exec::with_kernel_searches(plan),
        }
    }

    fn name(&self) -> &str {
        "warper_searches"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
