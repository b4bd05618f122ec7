use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::TableProvider;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use warper_scan::{BatchSource, Batches, ScanError, TablePart};

use crate::learn::Budget;

/// Smaller Parquet tables are read whole, which costs about a second at most.
const MIN_ROWS_FOR_PART: usize = 2_000_000;
/// A part is this many evenly spaced runs of rows. Each run decodes a page of every column.
const RUNS: usize = 128;
const RUN_ROWS: usize = 2048;

/// What all background reads share.
#[derive(Clone)]
pub(crate) struct Reader {
    pub runtime: Arc<Runtime>,
    /// Stored bytes. `None` while the app is waiting for work that it asked for.
    pub budget: Option<Arc<Mutex<Budget>>>,
    pub stopped: Arc<AtomicBool>,
}

impl Reader {
    /// A session that reaches the app's object stores, and shares none of its memory, its
    /// catalog or its cached file listings.
    pub fn session(app: &dyn Session) -> Result<SessionState> {
        /// Room for the footers of a few thousand row groups.
        const METADATA_CACHE_BYTES: usize = 8 << 20;
        let runtime = RuntimeEnvBuilder::new()
            .with_object_store_registry(Arc::clone(&app.runtime_env().object_store_registry))
            .with_object_list_cache_limit(0)
            .with_metadata_cache_limit(METADATA_CACHE_BYTES);
        let config = app.config().clone().with_target_partitions(1);
        let builder = SessionStateBuilder::new().with_config(config);
        Ok(builder.with_runtime_env(runtime.build_arc()?).build())
    }
}

/// A provider, as a source of batches.
pub(crate) struct TableSource {
    pub provider: Arc<dyn TableProvider>,
    pub session: Arc<SessionState>,
    pub reader: Reader,
    pub stored_bytes: f64,
}

impl TableSource {
    fn plan(&self, columns: &[usize]) -> warper_scan::Result<Arc<dyn ExecutionPlan>> {
        let scan = self.provider.scan(&*self.session, Some(columns), &[], None);
        let plan = self.reader.runtime.block_on(scan).map_err(source_error)?;
        if plan.properties().boundedness.is_unbounded() {
            return Err(ScanError::Unsupported("an unbounded table".into()));
        }
        Ok(plan)
    }

    fn run(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        share_of_rows: f64,
    ) -> warper_scan::Result<Batches<'_>> {
        let columns =
            [plan.schema(), self.provider.schema()].map(|s| s.fields().len().max(1) as f64);
        let bytes = self.stored_bytes * share_of_rows * columns[0] / columns[1];
        if (self.reader.budget.as_ref()).is_some_and(|budget| !budget.lock().try_spend(bytes)) {
            return Err(ScanError::Source(
                "the hour's budget of bytes is spent".into(),
            ));
        }
        let runtime = &self.reader.runtime;
        let stream = runtime.block_on(async { execute_stream(plan, self.session.task_ctx()) });
        let mut stream = stream.map_err(source_error)?;
        Ok(Box::new(std::iter::from_fn(move || {
            if self.reader.stopped.load(Relaxed) {
                return Some(Err(ScanError::Source("Warper was dropped".into())));
            }
            Some(runtime.block_on(stream.next())?.map_err(source_error))
        })))
    }
}

impl BatchSource for TableSource {
    fn schema(&self) -> SchemaRef {
        self.provider.schema()
    }

    fn scan(&self, columns: &[usize]) -> warper_scan::Result<Batches<'_>> {
        self.run(self.plan(columns)?, 1.0)
    }

    fn scan_part(&self, columns: &[usize]) -> warper_scan::Result<Option<TablePart<'_>>> {
        let Some((plan, rows, table_rows)) = thin_parquet_scan(self.plan(columns)?.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(TablePart {
            batches: self.run(plan, rows as f64 / table_rows as f64)?,
            rows,
            table_rows,
        }))
    }
}

/// A scan of evenly spaced runs of rows, how many rows they are, and how many the table has.
fn thin_parquet_scan(plan: &dyn ExecutionPlan) -> Option<(Arc<dyn ExecutionPlan>, usize, usize)> {
    let scan = plan.downcast_ref::<DataSourceExec>()?;
    let (config, _) = scan.downcast_to_file_source::<ParquetSource>()?;
    let files = config.file_groups.iter().flat_map(FileGroup::iter);
    let files = files.map(|file| match file.statistics.as_ref()?.num_rows {
        Precision::Exact(rows) if file.range.is_none() => Some((file, rows)),
        _ => None,
    });
    let files: Vec<_> = files.collect::<Option<_>>()?;
    let table_rows: usize = files.iter().map(|(_, rows)| rows).sum();
    if table_rows < MIN_ROWS_FOR_PART {
        return None;
    }

    let (mut chosen, mut rows_read, mut first_row) = (Vec::new(), 0, 0);
    for (file, rows) in files {
        let starts = (0..RUNS).map(|run| table_rows / RUNS * run + table_rows / RUNS / 2);
        let starts =
            starts.filter_map(|start| start.checked_sub(first_row).filter(|&at| at < rows));
        let runs = starts.map(|start| start..rows.min(start + RUN_ROWS));
        let selection = RowSelection::from_consecutive_ranges(runs, rows);
        first_row += rows;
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

/// These errors are logged, and a server's own words can quote the access key.
fn source_error(error: DataFusionError) -> ScanError {
    ScanError::Source(match error.to_string().split_once("Server returned") {
        Some((request, _)) => format!("{request}the server refused").into(),
        None => error.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_words_are_left_out() {
        let words = "GET t - Server returned non-2xx status code: 403 Forbidden: <Key>AKIA</Key>";
        let error = source_error(DataFusionError::External(words.into()));
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains("GET t") && !shown.contains("AKIA"),
            "{shown}"
        );
    }
}
