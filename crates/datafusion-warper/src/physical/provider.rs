use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::operator_statistics::{
    ExtendedStatistics, StatisticsProvider, StatisticsResult,
};

use super::EstimateExec;
use super::estimate_exec::Role;
use crate::Decision;

/// Larger counts could overflow DataFusion's own arithmetic on statistics.
const MAX_SERVED: f64 = 1e15;

/// Serves estimates to DataFusion as inexact rows and bytes, with their ranges as an extension.
///
/// It never serves a minimum, maximum or distinct count: DataFusion answers queries from those.
#[derive(Debug)]
pub(crate) struct EstimateProvider;

impl StatisticsProvider for EstimateProvider {
    fn matches(&self, plan: &dyn ExecutionPlan) -> bool {
        plan.is::<EstimateExec>()
    }

    fn compute_statistics(
        &self,
        plan: &dyn ExecutionPlan,
        inputs: &[ExtendedStatistics],
    ) -> Result<StatisticsResult> {
        let (Some(node), [input]) = (plan.downcast_ref::<EstimateExec>(), inputs) else {
            return Ok(StatisticsResult::Delegate);
        };
        let mut statistics = input.base().clone();
        let served = !matches!(node.role, Role::Input { served: false, .. });
        if let Some(estimate) = node
            .note
            .estimate_for(Decision::BuildSide)
            .filter(|_| served)
        {
            let inexact = |count: f64| Precision::Inexact(count.clamp(1.0, MAX_SERVED) as usize);
            let rows = match statistics.num_rows {
                Precision::Exact(rows) => rows as f64,
                _ => {
                    statistics.num_rows = inexact(estimate.rows);
                    estimate.rows
                }
            };
            statistics.total_byte_size = inexact(rows * node.note.width.max(1.0));
        }
        let mut statistics = ExtendedStatistics::new(statistics);
        statistics.set_extension(node.note.clone());
        Ok(StatisticsResult::Computed(statistics))
    }
}
