use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::operator::Plan;
use crate::options::WarperOptions;
use crate::tables::without_float_constants;

/// Keeps a Parquet scan from reading NaN as a number. It serves every statement, and comes before
/// the rules that answer from statistics.
#[derive(Debug)]
pub(crate) struct ScanRule;

impl PhysicalOptimizerRule for ScanRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if (config.extensions.get::<WarperOptions>()).is_some_and(|options| !options.enabled) {
            return Ok(plan);
        }
        let guarded = plan.transform_up(|node| {
            let scan = without_float_constants(node.as_ref());
            Ok(scan.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(guarded?.data)
    }

    fn name(&self) -> &str {
        "warper_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
