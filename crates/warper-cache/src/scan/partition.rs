//! One partition of a running scan.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::object_store::ObjectStore;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_plan::metrics::{Count, MetricBuilder, MetricType, PruningMetrics, Time};
use datafusion_datasource::morsel::Morselizer;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::conditions::Test;
use super::eligible::Order;
use super::filter::Filter;
use super::layout::projection_of;
use super::request::{Lookups, Request};
use crate::entries::Entries;
use crate::key::{StoreKey, StoredFile};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What all partitions of a scan share.
pub(super) struct Planned {
    pub parquet: ParquetSource,
    pub entries: Arc<Entries>,
    pub request: Request,
    pub order: Order,
    pub tests: Vec<Test>,
}

pub(super) struct Scan {
    pub planned: Arc<Planned>,
    pub batch_size: usize,
    pub store: Arc<dyn ObjectStore>,
    pub store_key: StoreKey,
    /// The schema of the scan's output.
    pub schema: SchemaRef,
    pub filter: Filter,
    pub compute: Time,
    pub hit_bytes: Count,
    /// The row groups that the cache has pruned or served.
    pub groups: PruningMetrics,
    partition: usize,
    hits: Count,
    misses: Count,
    stock: Box<dyn Morselizer>,
    readers: Arc<dyn ParquetFileReaderFactory>,
}

impl Scan {
    pub fn new(
        planned: Arc<Planned>,
        store: Arc<dyn ObjectStore>,
        files: &FileScanConfig,
        partition: usize,
        batch_size: usize,
    ) -> Result<Self> {
        let parquet = &planned.parquet;
        let stock = parquet.with_batch_size(batch_size);
        let readers = parquet.parquet_file_reader_factory().cloned();
        let default_readers = || Arc::new(DefaultParquetFileReaderFactory::new(Arc::clone(&store)));
        let table = parquet.table_schema().table_schema();
        let counter = || MetricBuilder::new(parquet.metrics()).with_type(MetricType::Summary);
        let above = planned.request.tests.partitions;
        let spread = above as f64 / files.file_groups.len().max(1) as f64;
        Ok(Self {
            batch_size,
            partition,
            stock: stock.create_morselizer(Arc::clone(&store), files, partition)?,
            readers: readers.unwrap_or_else(|| default_readers()),
            store_key: StoreKey::of(&store),
            store,
            schema: Arc::new(projection_of(parquet)?.project_schema(table)?),
            filter: Filter::new(planned.tests.clone(), spread.max(1.0)),
            compute: MetricBuilder::new(parquet.metrics()).elapsed_compute(partition),
            hits: counter().counter("cache_hits", partition),
            misses: counter().counter("cache_misses", partition),
            hit_bytes: counter().bytes_counter("cache_hit_bytes", partition),
            groups: counter().pruning_metrics("row_groups_pruned_statistics", partition),
            planned,
        })
    }

    pub fn parquet(&self) -> &ParquetSource {
        &self.planned.parquet
    }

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
        let options = &self.parquet().table_parquet_options().global;
        let footer_bytes = file.metadata_size_hint.or(options.metadata_size_hint);
        let metrics = self.parquet().metrics();
        (self.readers).create_reader(self.partition, file.clone(), footer_bytes, metrics)
    }

    pub fn report(&self, file: &StoredFile, lookups: Lookups) {
        self.hits.add(lookups.hits);
        self.misses.add(lookups.misses);
        if let Some(listener) = &self.planned.request.listener {
            listener(file, lookups);
        }
    }
}
