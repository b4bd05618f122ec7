use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, TableProvider};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use warper_scan::{BatchSource, Batches, ScanError, TablePart};

use super::batch_size::BatchBytes;
use super::part::{runs_within, thin_parquet_scan};
use super::{BackgroundScans, Budget, Pace, ReadFailure, Storage, without_float_bounds};

/// How many runs of rows are read for a full sketch of a large table, and for the glimpse from
/// which a rough sketch is made.
const PART_RUNS: usize = 128;
const GLIMPSE_RUNS: usize = 4;
/// Smaller Parquet tables are read whole for a sketch, which costs about a second at most.
const MIN_ROWS_FOR_PART: usize = 2_000_000;
/// How many rows are read to measure the row width of a table without statistics. Arbitrary.
const PROBE_ROWS: usize = 16;

/// What all background reads share.
#[derive(Clone)]
pub(crate) struct Reader {
    pub runtime: Arc<Runtime>,
    /// The budget for reading stored bytes. `None` while the app is waiting for work that it asked
    /// for.
    pub budget: Option<Arc<Mutex<Budget>>>,
    pub pace: Pace,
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
        let limit = app.runtime_env().memory_pool.memory_limit();
        let batch_bytes = BatchBytes::within(&limit);
        let config = app.config().clone().with_target_partitions(1);
        let config = config.with_extension(Arc::new(batch_bytes));
        let config = config.with_extension(Arc::new(limit));
        let builder = SessionStateBuilder::new().with_config(config);
        Ok(builder.with_runtime_env(runtime.build_arc()?).build())
    }

    /// The limit of the app's session that `session` was made from.
    pub fn memory_limit(session: &SessionState) -> Option<usize> {
        match *session.config().get_extension()? {
            MemoryLimit::Finite(bytes) => Some(bytes),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        }
    }
}

/// A provider, as a source of batches.
pub(crate) struct TableSource {
    pub provider: Arc<dyn TableProvider>,
    pub session: Arc<SessionState>,
    pub reader: Reader,
    pub storage: Storage,
    pub stored_bytes: f64,
}

impl TableSource {
    fn plan(&self, columns: &[usize]) -> warper_scan::Result<Arc<dyn ExecutionPlan>> {
        self.checkpoint()?;
        let columns = columns.to_vec();
        let scan = self
            .provider
            .scan(&*self.session, Some(&columns), &[], None);
        let plan = self.reader.runtime.block_on(scan).map_err(source_error)?;
        if plan.properties().boundedness.is_unbounded() {
            return Err(ReadFailure::Unbounded.into());
        }
        Ok(without_float_bounds(plan.as_ref(), None).unwrap_or(plan))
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
            return Err(ReadFailure::BudgetSpent.into());
        }
        let batch_rows = self.batch_rows(&plan);
        match self.session.config().get_extension::<BackgroundScans>() {
            Some(with_cache) => self.execute(with_cache.0(plan), batch_rows),
            None => self.execute(plan, batch_rows),
        }
    }

    fn parquet_part(
        &self,
        columns: &[usize],
        runs: usize,
        min_rows: usize,
    ) -> warper_scan::Result<Option<TablePart<'_>>> {
        let thinned = thin_parquet_scan(self.plan(columns)?.as_ref(), runs);
        let Some((plan, rows, table_rows)) =
            thinned.filter(|(_, rows, all)| *rows > 0 && *all >= min_rows)
        else {
            return Ok(None);
        };
        Ok(Some(TablePart {
            batches: self.run(plan, rows as f64 / table_rows as f64)?,
            rows,
            table_rows,
        }))
    }

    /// A scan of memory copies nothing, so this scans the whole table and slices the runs out.
    fn memory_part(&self, columns: &[usize], runs: usize) -> warper_scan::Result<TablePart<'_>> {
        let all: Vec<_> = self
            .run(self.plan(columns)?, 0.0)?
            .collect::<Result<_, _>>()?;
        let table_rows = all.iter().map(RecordBatch::num_rows).sum();
        let (mut part, mut first) = (Vec::new(), 0);
        for batch in all {
            let own = runs_within(runs, table_rows, first..first + batch.num_rows());
            part.extend(own.map(|run| batch.slice(run.start, run.len())));
            first += batch.num_rows();
        }
        Ok(TablePart {
            rows: part.iter().map(RecordBatch::num_rows).sum(),
            batches: Box::new(part.into_iter().map(Ok)),
            table_rows,
        })
    }

    fn batch_rows(&self, plan: &Arc<dyn ExecutionPlan>) -> usize {
        let config = self.session.config();
        if self.provider.is::<MemTable>() {
            return config.batch_size();
        }
        let bytes = config.get_extension().map_or(BatchBytes::MOST, |own| *own);
        let rows = bytes.rows(&plan.schema(), self.row_bytes(plan).unwrap_or(0));
        rows.min(config.batch_size())
    }

    /// The bytes of a row, by the statistics, or else by the first rows of a table of files.
    fn row_bytes(&self, plan: &Arc<dyn ExecutionPlan>) -> Option<usize> {
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new());
        let statistics = statistics.ok()?;
        if let Some(&rows) = statistics.num_rows.get_value() {
            let columns = statistics.column_statistics.iter();
            let bytes: usize = columns.filter_map(|c| c.byte_size.get_value()).sum();
            if bytes > 0 || plan.schema().fields().is_empty() {
                return bytes.checked_div(rows);
            }
        }
        // A reader of text files holds whole lines, whichever columns are asked for. So measure all
        // columns.
        self.provider.downcast_ref::<ListingTable>()?;
        let all = Vec::from_iter(0..self.provider.schema().fields().len());
        let mut batches = self.execute(self.plan(&all).ok()?, PROBE_ROWS).ok()?;
        let first = batches.next()?.ok()?;
        let columns = first.columns().iter();
        let bytes = columns.filter_map(|column| column.to_data().get_slice_memory_size().ok());
        bytes.sum::<usize>().checked_div(first.num_rows())
    }

    fn execute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        batch_rows: usize,
    ) -> warper_scan::Result<Batches<'_>> {
        let config = self.session.config().clone().with_batch_size(batch_rows);
        let context = Arc::new(TaskContext::from(&*self.session).with_session_config(config));
        let runtime = &self.reader.runtime;
        let stream = runtime.block_on(async { execute_stream(plan, context) });
        let mut stream = stream.map_err(source_error)?;
        Ok(Box::new(std::iter::from_fn(move || {
            if let Err(stopped) = self.checkpoint() {
                return Some(Err(stopped));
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

    fn checkpoint(&self) -> warper_scan::Result<()> {
        Ok(self.reader.pace.check()?)
    }

    fn scan_part(&self, columns: &[usize]) -> warper_scan::Result<Option<TablePart<'_>>> {
        self.parquet_part(columns, PART_RUNS, MIN_ROWS_FOR_PART)
    }

    fn glimpse(&self, columns: &[usize]) -> warper_scan::Result<Option<TablePart<'_>>> {
        match self.storage {
            Storage::LocalFiles => self.parquet_part(columns, GLIMPSE_RUNS, 0),
            Storage::Memory => self.memory_part(columns, GLIMPSE_RUNS).map(Some),
            Storage::RemoteFiles | Storage::Unknown => Ok(None),
        }
    }
}

fn source_error(error: DataFusionError) -> ScanError {
    ReadFailure::of(&error).into()
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, StringArray};
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    #[test]
    fn a_wide_table_is_read_in_batches_well_within_the_memory_limit() {
        const LIMIT: usize = 8 << 20;
        let limited = RuntimeEnvBuilder::new().with_memory_limit(LIMIT, 1.0);
        let app =
            SessionContext::new_with_config_rt(SessionConfig::new(), limited.build_arc().unwrap());
        let texts = (0..4000).map(|row| format!("row {row:04000}"));
        let column = Arc::new(StringArray::from_iter_values(texts)) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
        let runtime = Arc::new(Runtime::new().unwrap());
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name).display().to_string();
        let (csv, parquet) = (path("t.csv"), path("t.parquet"));
        let register = async {
            let writer = SessionContext::new();
            let rows = || writer.read_batch(batch.clone());
            rows()?.write_csv(&csv, Default::default(), None).await?;
            (rows()?.write_parquet(&parquet, Default::default(), None)).await?;
            app.register_csv("csv", &csv, Default::default()).await?;
            (app.register_parquet("parquet", &parquet, Default::default())).await
        };
        runtime.block_on(register).unwrap();

        for name in ["csv", "parquet"] {
            let source = TableSource {
                provider: runtime.block_on(app.table_provider(name)).unwrap(),
                session: Arc::new(Reader::session(&app.state()).unwrap()),
                reader: Reader {
                    runtime: Arc::clone(&runtime),
                    budget: None,
                    pace: Pace::default(),
                },
                storage: Storage::LocalFiles,
                stored_bytes: 0.0,
            };
            let batches = source.scan(&[0]).unwrap();
            let rows: Vec<_> = batches.map(|batch| batch.unwrap().num_rows()).collect();
            assert_eq!(rows.iter().sum::<usize>(), 4000);
            assert!(
                rows.iter().all(|rows| rows * 4000 < LIMIT / 8),
                "{name}: {rows:?}"
            );
        }
    }
}
