//! How DataFusion 55 differs from 56. To drop 55, delete the `df55` features with the lines that
//! they turn on, and call 56 directly.

pub(crate) use version::*;

#[cfg(not(feature = "df55"))]
mod version {
    use std::sync::Arc;

    use datafusion::common::config::CsvOptions;
    use datafusion::common::{Result, Statistics};
    use datafusion::logical_expr::{
        AggregateUDF, DistinctHandling, LogicalPlan, MaterializedCte, MaterializedCteId,
        MaterializedCtePlan, MaterializedCteScan, TableScan,
    };
    use datafusion::parquet::file::statistics::Statistics as ParquetStatistics;
    use datafusion::physical_optimizer::PhysicalOptimizerContext;
    use datafusion::physical_plan::joins::SortMergeJoinExec;
    use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};

    pub type ScanColumns = [usize];
    pub type CteId = MaterializedCteId;
    pub const HAS_MATERIALIZED_CTES: bool = true;
    pub const MISJUDGES_GROUPING_SETS: bool = false;

    macro_rules! since_56 {
        ($($item:tt)*) => { $($item)* };
    }
    pub(crate) use since_56;

    /// The id of the materialized CTE that `plan` declares. The CTE is computed from the first
    /// input, and read by scans in the second.
    pub fn declared_cte(plan: &LogicalPlan) -> Option<CteId> {
        match plan {
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)) => Some(cte.id),
            _ => None,
        }
    }

    pub fn scanned_cte(plan: &LogicalPlan) -> Option<CteId> {
        match plan {
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)) => Some(scan.id),
            _ => None,
        }
    }

    /// A plan that computes `body` once, as a materialized CTE. `query` gets a scan of that CTE,
    /// and builds the rest of the plan.
    pub fn materialized(
        body: &LogicalPlan,
        query: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let (id, name) = (MaterializedCteId::next(), "repeated");
        let scan = MaterializedCteScan::new(id, name, Arc::clone(body.schema()));
        let query = query(LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(
            scan,
        )))?;
        let cte = MaterializedCte::try_new(id, name, Arc::new(body.clone()), Arc::new(query))?;
        Ok(LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)))
    }

    pub fn skipped_rows(scan: &TableScan) -> Option<usize> {
        scan.skip
    }

    pub fn ignores_duplicates(function: &AggregateUDF) -> bool {
        function.distinct_handling() == DistinctHandling::Insensitive
    }

    pub fn matches_columns_by_header(csv: &CsvOptions) -> bool {
        csv.match_columns_by_header.unwrap_or(false)
    }

    pub fn nan_count(statistics: &ParquetStatistics) -> Option<u64> {
        statistics.nan_count_opt()
    }

    pub fn projection_of(join: &SortMergeJoinExec) -> Option<Vec<usize>> {
        join.projection.clone()
    }

    pub fn statistics_of(
        plan: &Arc<dyn ExecutionPlan>,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Arc<Statistics>> {
        context.compute_statistics(plan, &StatisticsArgs::new())
    }

    /// A copy of `node` that has not run, whose dynamic filter passes all rows again.
    pub fn reset(node: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        node.reset_state()
    }
}

#[cfg(feature = "df55")]
mod version {
    use std::any::Any;
    use std::sync::Arc;

    use datafusion::common::config::CsvOptions;
    use datafusion::common::{Result, Statistics, not_impl_err};
    use datafusion::logical_expr::{AggregateUDF, LogicalPlan, TableScan};
    use datafusion::parquet::file::statistics::Statistics as ParquetStatistics;
    use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
    use datafusion::physical_optimizer::PhysicalOptimizerContext;
    use datafusion::physical_plan::ExecutionPlan;
    use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
    use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
    use warper_exec::StandIn;

    pub type ScanColumns = Vec<usize>;
    pub type CteId = u64;
    pub const HAS_MATERIALIZED_CTES: bool = false;
    pub const MISJUDGES_GROUPING_SETS: bool = true;

    macro_rules! since_56 {
        ($($item:tt)*) => {};
    }
    pub(crate) use since_56;

    pub fn declared_cte(_: &LogicalPlan) -> Option<CteId> {
        None
    }

    pub fn scanned_cte(_: &LogicalPlan) -> Option<CteId> {
        None
    }

    pub fn materialized(
        _: &LogicalPlan,
        _: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        not_impl_err!("DataFusion 55 cannot share a sub-plan")
    }

    pub fn skipped_rows(_: &TableScan) -> Option<usize> {
        None
    }

    pub fn ignores_duplicates(_: &AggregateUDF) -> bool {
        false
    }

    pub fn matches_columns_by_header(_: &CsvOptions) -> bool {
        false
    }

    pub fn nan_count(_: &ParquetStatistics) -> Option<u64> {
        None
    }

    pub fn projection_of(_: &SortMergeJoinExec) -> Option<Vec<usize>> {
        None
    }

    pub fn statistics_of(
        plan: &Arc<dyn ExecutionPlan>,
        _: &dyn PhysicalOptimizerContext,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())
    }

    /// On DataFusion 55, `reset_state` makes a hash join forget its dynamic filter, so that it
    /// would prune nothing. This clears the filter and gives it back to the join.
    pub fn reset(node: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some((own @ StandIn::SpillingJoin(_), join)) = StandIn::of(node.as_ref())? {
            return Ok(own.replace(reset(join)?, false));
        }
        let filter = node
            .dynamic_expressions_produced()
            .pop()
            .and_then(|filter| {
                let filter = filter as Arc<dyn Any + Send + Sync>;
                filter.downcast::<DynamicFilterPhysicalExpr>().ok()
            });
        let Some((join, filter)) = node.downcast_ref::<HashJoinExec>().zip(filter) else {
            return node.reset_state();
        };
        filter.update(lit(true))?;
        let join = join.builder().reset_state().build()?;
        Ok(Arc::new(join.with_dynamic_filter_expr(filter)?))
    }
}
