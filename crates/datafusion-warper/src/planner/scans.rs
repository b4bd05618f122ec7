use std::sync::{Arc, Weak};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::operator::Plan;
use crate::options::WarperOptions;
use crate::physical::guards::early_limit::guard_early_limit;
use crate::physical::guards::inlining::guard_inlining;
use crate::physical::guards::rollup::guard_rollup;
use crate::tables::without_float_bounds;

/// Removes the float bounds of Parquet files that may hold NaN, and guards grouping sets, top-k
/// sorts and chains of projections. It runs on every statement, before the rules that rely on
/// statistics, constants or orders.
#[derive(Debug)]
pub(crate) struct ScanRule {
    pub footers: Weak<FileMetadataCache>,
}

impl PhysicalOptimizerRule for ScanRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if (config.extensions.get::<WarperOptions>()).is_some_and(|options| !options.enabled) {
            return Ok(plan);
        }
        let guarded = plan.transform_up(|node| {
            let new = match without_float_bounds(node.as_ref(), self.footers.upgrade().as_deref()) {
                Some(scan) => scan,
                None => guard_early_limit(guard_rollup(Arc::clone(&node))?)?,
            };
            let is_new = !Arc::ptr_eq(&new, &node);
            Ok(Transformed::new_transformed(new, is_new))
        });
        guard_inlining(guarded?.data)
    }

    fn name(&self) -> &str {
        "warper_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
