//! Parquet's statistics leave NaN out. DataFusion takes a column whose least and greatest values
//! are equal for a constant, and so would read each NaN in it as that number.

use std::sync::Arc;

use datafusion::common::stats::Precision::Exact;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;

/// The same scan with no float column taken for a constant. `None` if it has none.
pub(crate) fn without_float_constants(scan: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
    let scan = scan.downcast_ref::<DataSourceExec>()?;
    let (config, _) = scan.downcast_to_file_source::<ParquetSource>()?;
    let files = config.file_groups.iter().flat_map(FileGroup::iter);
    // Partition columns come after these, and are constants indeed.
    let stored = config.file_schema().fields().len();
    (files.filter_map(|file| file.statistics.as_deref()))
        .flat_map(|statistics| statistics.column_statistics.iter().take(stored))
        .find(|column| is_float_constant(column))?;

    let doubted = |statistics: &Statistics| {
        let mut statistics = statistics.clone();
        let columns = statistics.column_statistics.iter_mut().take(stored);
        for column in columns.filter(|column| is_float_constant(column)) {
            column.max_value = column.max_value.clone().to_inexact();
        }
        statistics
    };
    let groups = config.file_groups.iter().map(|group| {
        let files = group.iter().cloned().map(|mut file| {
            file.statistics = file.statistics.as_deref().map(doubted).map(Arc::new);
            file
        });
        let new = FileGroup::new(files.collect());
        match group.file_statistics(None) {
            Some(statistics) => new.with_statistics(Arc::new(doubted(statistics))),
            None => new,
        }
    });
    let config = FileScanConfigBuilder::from(config.clone())
        .with_file_groups(groups.collect())
        .with_statistics(doubted(&config.statistics()));
    Some(DataSourceExec::from_data_source(config.build()))
}

fn is_float_constant(column: &ColumnStatistics) -> bool {
    matches!((&column.min_value, &column.max_value), (Exact(min), Exact(max))
        if min == max && min.data_type().is_floating())
}
