//! The last physical optimizer rule of a run. It counts what DataFusion's metrics leave out, and
//! can stop the joins.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;
use warper_exec::{Stop, Watcher, watch_pairs};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug, Default)]
pub(crate) struct WorkProbe {
    pub stop: Stop,
    pairs: Arc<Pairs>,
}

impl WorkProbe {
    /// The pairs on which joins have tried their conditions.
    pub fn pairs(&self) -> usize {
        self.pairs.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
struct Pairs(AtomicUsize);

impl Watcher for Pairs {
    fn count(&self, pairs: usize) -> Result<()> {
        self.0.fetch_add(pairs, Relaxed);
        Ok(())
    }
}

impl PhysicalOptimizerRule for WorkProbe {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let pairs = Arc::clone(&self.pairs) as Arc<dyn Watcher>;
        let probed = plan.transform_up(|node| match node.children().len() {
            0 if !scans_files(&node) => Ok(Transformed::yes(with_row_count(node))),
            2 => watch_pairs(node, &pairs).map(Transformed::yes),
            _ => Ok(Transformed::no(node)),
        });
        self.stop.watch(probed?.data)
    }

    fn name(&self) -> &str {
        "warper_test_probe"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn scans_files(node: &Plan) -> bool {
    let source = node.downcast_ref().map(DataSourceExec::data_source);
    source.is_some_and(|source| source.downcast_ref::<FileScanConfig>().is_some())
}

/// Counts the rows of a scan that may have no metrics, such as a scan of memory or one of the
/// app's. A limit that is never reached does have metrics, and leaves the batches unchanged.
fn with_row_count(scan: Plan) -> Plan {
    Arc::new(LocalLimitExec::new(scan, usize::MAX))
}

/// Whether `node` was put there to count a scan's rows.
pub(crate) fn is_row_count(node: &Plan) -> bool {
    node.fetch() == Some(usize::MAX) && node.is::<LocalLimitExec>()
}
