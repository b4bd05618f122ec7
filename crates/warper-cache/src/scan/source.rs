//! Stands in for DataFusion's source of Parquet files.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::object_store::ObjectStore;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, PruningMetrics,
};
use datafusion_datasource::morsel::Morselizer;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};

use super::eligible::{Order, order_if_eligible};
use super::file;
use super::filter::{Filter, Test, tests_of};
use super::request::{Lookups, Request};
use crate::block::BLOCK_ROWS;
use crate::entries::Entries;
use crate::key::{StoreKey, StoredFile};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone)]
pub(crate) struct CachedSource {
    pub(super) parquet: Arc<ParquetSource>,
    pub(super) entries: Arc<Entries>,
    pub(super) request: Arc<Request>,
    pub(super) order: Order,
    pub(super) batch_size: usize,
    tests: Arc<[Test]>,
}

impl CachedSource {
    pub fn new(
        files: &FileScanConfig,
        parquet: &ParquetSource,
        entries: Arc<Entries>,
        request: Request,
    ) -> Option<Self> {
        Some(Self {
            order: order_if_eligible(files, parquet)?,
            tests: tests_of(&request.tests, parquet)?.into(),
            parquet: Arc::new(parquet.clone()),
            entries,
            request: Arc::new(request),
            batch_size: BLOCK_ROWS,
        })
    }

    pub fn parquet(&self) -> Arc<dyn FileSource> {
        Arc::clone(&self.parquet) as _
    }
}

impl FileSource for CachedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        files: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let stock = self.parquet.with_batch_size(self.batch_size);
        let readers = self.parquet.parquet_file_reader_factory().cloned();
        let default_readers = || Arc::new(DefaultParquetFileReaderFactory::new(Arc::clone(&store)));
        let projection = (self.parquet.projection())
            .ok_or_else(|| internal_datafusion_err!("a Parquet source has a projection"))?;
        let counter = || MetricBuilder::new(self.metrics()).with_type(MetricType::Summary);
        // A limit counts the rows that a filter above would drop.
        let tests = (self.tests.iter()).filter(|test| test.is_required || files.limit.is_none());
        let spread = self.request.tests.partitions as f64 / files.file_groups.len().max(1) as f64;
        let scan = Scan {
            source: self.clone(),
            partition,
            stock: stock.create_morselizer(Arc::clone(&store), files, partition)?,
            readers: readers.unwrap_or_else(|| default_readers()),
            store_key: StoreKey::of(&store),
            store,
            schema: Arc::new(projection.project_schema(self.table_schema().table_schema())?),
            projection: projection.clone(),
            filter: Filter::new(tests.cloned().collect(), spread.max(1.0)),
            baseline: BaselineMetrics::new(self.metrics(), partition),
            hits: counter().counter("cache_hits", partition),
            misses: counter().counter("cache_misses", partition),
            hit_bytes: counter().bytes_counter("cache_hit_bytes", partition),
            groups: counter().pruning_metrics("row_groups_pruned_statistics", partition),
        };
        Ok(Arc::new(Opener(Arc::new(scan))))
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self {
            batch_size,
            ..self.clone()
        })
    }

    fn table_schema(&self) -> &TableSchema {
        self.parquet.table_schema()
    }

    fn filter(&self) -> Option<PhysicalExprRef> {
        self.parquet.filter()
    }

    fn exact_filter(&self) -> Option<PhysicalExprRef> {
        self.parquet.exact_filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.parquet.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.parquet.metrics()
    }

    fn file_type(&self) -> &str {
        self.parquet.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.parquet.fmt_extra(format, f)
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.parquet.reorder_files(files)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.parquet.apply_expressions(f)
    }
}

struct Opener(Arc<Scan>);

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        Ok(file::open(Arc::clone(&self.0), file).boxed())
    }
}

/// One partition of a running scan.
pub(super) struct Scan {
    pub source: CachedSource,
    pub partition: usize,
    pub store: Arc<dyn ObjectStore>,
    pub store_key: StoreKey,
    pub projection: ProjectionExprs,
    /// Of the scan's output.
    pub schema: SchemaRef,
    pub filter: Filter,
    pub baseline: BaselineMetrics,
    pub hit_bytes: Count,
    /// The row groups that the cache has pruned or served.
    pub groups: PruningMetrics,
    hits: Count,
    misses: Count,
    stock: Box<dyn Morselizer>,
    readers: Arc<dyn ParquetFileReaderFactory>,
}

impl Scan {
    /// The rows of `file`, as DataFusion reads them without the cache.
    pub async fn read_as_stock(&self, file: PartitionedFile) -> Result<Batches> {
        let (mut planners, mut morsels) = (VecDeque::from([self.stock.plan_file(file)?]), vec![]);
        while let Some(planner) = planners.pop_front() {
            let Some(mut plan) = planner.plan()? else {
                continue;
            };
            morsels.extend(plan.take_morsels());
            planners.extend(plan.take_ready_planners());
            if let Some(pending) = plan.take_pending_planner() {
                planners.push_back(pending.await?);
            }
        }
        let streams = futures::stream::iter(morsels).map(|morsel| morsel.into_stream());
        Ok(streams.flatten().boxed())
    }

    pub fn reader(&self, file: &PartitionedFile) -> Result<Box<dyn AsyncFileReader + Send>> {
        let (footer_bytes, metrics) = (file.metadata_size_hint, self.source.metrics());
        let options = &self.source.parquet.table_parquet_options().global;
        let footer_bytes = footer_bytes.or(options.metadata_size_hint);
        (self.readers).create_reader(self.partition, file.clone(), footer_bytes, metrics)
    }

    pub fn report(&self, file: &StoredFile, lookups: Lookups) {
        self.hits.add(lookups.hits);
        self.misses.add(lookups.misses);
        if let Some(listener) = &self.source.request.listener {
            listener(file, lookups);
        }
    }
}
