//! A part of a table is some evenly spaced runs of its rows.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::ExecutionPlan;

const RUN_ROWS: usize = 2048;

/// Spreads this many `runs` evenly over a table, and gives their pieces that lie in the row range
/// `within`, relative to its start. A table that is not much larger than its runs is one run.
pub(super) fn runs_within(
    runs: usize,
    table_rows: usize,
    within: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let (runs, length, first) = match table_rows / runs {
        gap if gap > 2 * RUN_ROWS => (runs, RUN_ROWS, gap / 2),
        _ => (1, table_rows, 0),
    };
    let starts = (0..runs).map(move |run| first + table_rows / runs * run);
    let place = move |row: usize| row.clamp(within.start, within.end) - within.start;
    let pieces = starts.map(move |start| place(start)..place(start + length));
    pieces.filter(|piece| !piece.is_empty())
}

/// Limits a Parquet scan to this many evenly spaced `runs`. Gives the new scan, the rows that it
/// reads, and the rows of the whole table.
pub(super) fn thin_parquet_scan(
    plan: &dyn ExecutionPlan,
    runs: usize,
) -> Option<(Arc<dyn ExecutionPlan>, usize, usize)> {
    let scan = plan.downcast_ref::<DataSourceExec>()?;
    let (config, _) = scan.downcast_to_file_source::<ParquetSource>()?;
    let files = config.file_groups.iter().flat_map(FileGroup::iter);
    let files = files.map(|file| match file.statistics.as_ref()?.num_rows {
        Precision::Exact(rows) if file.range.is_none() => Some((file, rows)),
        _ => None,
    });
    let files: Vec<_> = files.collect::<Option<_>>()?;
    let table_rows: usize = files.iter().map(|(_, rows)| rows).sum();

    let (mut chosen, mut rows_read, mut first) = (Vec::new(), 0, 0);
    for (file, rows) in files {
        let own = runs_within(runs, table_rows, first..first + rows);
        let selection = RowSelection::from_consecutive_ranges(own, rows);
        first += rows;
        if selection.selects_any() {
            rows_read += selection.row_count();
            chosen.push(
                file.clone()
                    .with_extension(ParquetRowSelection::new(selection)),
            );
        }
    }
    let config = FileScanConfigBuilder::from(config.clone()).with_file_groups(vec![chosen.into()]);
    Some((
        DataSourceExec::from_data_source(config.build()),
        rows_read,
        table_rows,
    ))
}
