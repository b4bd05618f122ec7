//! Stands in for DataFusion's source of Parquet files.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;

use super::conditions::tests_of;
use super::eligible::order_if_eligible;
use super::file;
use super::partition::{Planned, Scan};
use super::request::Request;
use crate::block::BLOCK_ROWS;
use crate::entries::Entries;

#[derive(Clone)]
pub(crate) struct CachedSource {
    planned: Arc<Planned>,
    batch_size: usize,
}

impl CachedSource {
    pub fn new(
        files: &FileScanConfig,
        parquet: &ParquetSource,
        entries: Arc<Entries>,
        mut request: Request,
    ) -> Option<Self> {
        if files.limit.is_some() {
            // The scan may stop within a row group, and would then have evicted entries for
            // nothing.
            request.statement = None;
            // The limit counts the rows that a filter above would drop.
            request.tests.above.clear();
        }
        let planned = Planned {
            order: order_if_eligible(files, parquet)?,
            tests: tests_of(&request.tests, parquet)?,
            parquet: parquet.clone(),
            entries,
            request,
        };
        Some(Self {
            planned: Arc::new(planned),
            batch_size: BLOCK_ROWS,
        })
    }

    pub fn parquet(&self) -> &ParquetSource {
        &self.planned.parquet
    }
}

impl FileSource for CachedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        files: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let planned = Arc::clone(&self.planned);
        let scan = Scan::new(planned, store, files, partition, self.batch_size)?;
        Ok(Arc::new(Opener(Arc::new(scan))))
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self {
            batch_size,
            ..self.clone()
        })
    }

    fn table_schema(&self) -> &TableSchema {
        self.parquet().table_schema()
    }

    fn filter(&self) -> Option<PhysicalExprRef> {
        self.parquet().filter()
    }

    fn exact_filter(&self) -> Option<PhysicalExprRef> {
        self.parquet().exact_filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.parquet().projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.parquet().metrics()
    }

    fn file_type(&self) -> &str {
        self.parquet().file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.parquet().fmt_extra(format, f)
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.parquet().reorder_files(files)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.parquet().apply_expressions(f)
    }
}

struct Opener(Arc<Scan>);

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        Ok(file::open(Arc::clone(&self.0), file).boxed())
    }
}
