//! Removes unused columns from scans of tables in memory.
//!
//! Such a table is sent to the workers inside the plan, with all its columns. DataFusion 55 also
//! cannot decode a projection of such a table if it is sorted.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::{DataSourceExec, MemorySourceConfig};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

type Plan = Arc<dyn ExecutionPlan>;

/// Leaves each scan of memory with only the columns that it gives.
#[derive(Debug)]
pub(crate) struct NarrowMemoryScans;

fn narrowed(node: &Plan) -> Result<Option<Plan>> {
    let scan = node.downcast_ref::<DataSourceExec>();
    let source = scan.and_then(|scan| scan.data_source().downcast_ref::<MemorySourceConfig>());
    let Some((source, columns @ [_, ..])) =
        source.and_then(|source| Some((source, source.projection().as_deref()?)))
    else {
        return Ok(None);
    };
    let partitions = source.partitions().iter();
    let partitions = partitions.map(|batches| batches.iter().map(|b| b.project(columns)).collect());
    let partitions: Vec<_> = partitions.collect::<Result<_, _>>()?;
    let narrow = MemorySourceConfig::try_new(&partitions, node.schema(), None)?
        .try_with_sort_information(source.sort_information().to_vec())?
        .with_limit(node.fetch())
        .with_show_sizes(source.show_sizes());
    Ok(Some(DataSourceExec::from_data_source(narrow)))
}

impl PhysicalOptimizerRule for NarrowMemoryScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let narrow = |node| Ok(narrowed(&node)?.map_or(Transformed::no(node), Transformed::yes));
        Ok(plan.transform_up(narrow)?.data)
    }

    fn name(&self) -> &str {
        "warper_memory_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
