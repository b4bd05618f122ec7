use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::operator_statistics::{
    ExtendedStatistics, StatisticsProvider, StatisticsResult,
};

use super::Estimated;
use crate::compat::since_56;
use crate::operator::Wrapper;

/// Larger counts could overflow DataFusion's own arithmetic on statistics.
const MAX_SERVED: f64 = 1e15;

/// Serves estimates to DataFusion as inexact rows and bytes.
///
/// It never serves a minimum, maximum or distinct count: DataFusion answers queries from those.
#[derive(Debug)]
pub(crate) struct EstimateProvider;

impl StatisticsProvider for EstimateProvider {
    since_56! {
        fn matches(&self, plan: &dyn ExecutionPlan) -> bool {
            Estimated::of(plan).is_some()
        }
    }

    fn compute_statistics(
        &self,
        plan: &dyn ExecutionPlan,
        inputs: &[ExtendedStatistics],
    ) -> Result<StatisticsResult> {
        let (Some(node), [input]) = (Estimated::of(plan), inputs) else {
            return Ok(StatisticsResult::Delegate);
        };
        let mut statistics = input.base().clone();
        if let Some(estimate) = node.wrapper.rows.estimate {
            let inexact = |count: f64| Precision::Inexact(count.clamp(1.0, MAX_SERVED) as usize);
            let rows = match statistics.num_rows {
                Precision::Exact(rows) => rows as f64,
                _ => {
                    statistics.num_rows = inexact(estimate.rows);
                    estimate.rows
                }
            };
            statistics.total_byte_size = inexact(rows * node.wrapper.rows.width.max(1.0));
        }
        Ok(StatisticsResult::Computed(ExtendedStatistics::new(
            statistics,
        )))
    }
}
