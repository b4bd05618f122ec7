//! Scans through the cache, on real files.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::common::config::TableParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetAccessPlan,
};
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Operator;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt};
use tempfile::TempDir;

use crate::{ColumnCache, Request, StoreKey, without_cache};

const GROUPS: usize = 3;
/// A whole block and a part of one.
const GROUP_ROWS: usize = 10_000;
const ROWS: usize = GROUPS * GROUP_ROWS;

/// Both columns count up from `first`.
fn table(first: i64) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + ROWS as i64));
    RecordBatch::try_from_iter([("a", Arc::clone(&values)), ("b", values)]).unwrap()
}

/// All such files have one size and layout, so that one's footer can read another.
fn encoded(first: i64) -> Vec<u8> {
    let plain = WriterProperties::builder().set_dictionary_enabled(false);
    let plain = plain.set_max_row_group_row_count(Some(GROUP_ROWS)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), table(0).schema(), Some(plain)).unwrap();
    writer.write(&table(first)).unwrap();
    writer.into_inner().unwrap()
}

fn source() -> ParquetSource {
    ParquetSource::new(table(0).schema())
}

fn scan_of(source: ParquetSource, file: PartitionedFile, columns: &[usize]) -> DataSourceExec {
    let files = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
    let files = files.with_projection_indices(Some(columns.into())).unwrap();
    DataSourceExec::new(Arc::new(files.with_file(file).build()))
}

fn values(batches: &[RecordBatch], column: usize) -> Vec<i64> {
    let each = batches
        .iter()
        .map(|own| own.column(column).as_primitive::<Int64Type>());
    each.flat_map(|own| own.values().iter().copied()).collect()
}

fn hits(scan: &DataSourceExec) -> usize {
    scan.metrics()
        .unwrap()
        .sum_by_name("cache_hits")
        .unwrap()
        .as_usize()
}

struct Fixture {
    cache: ColumnCache,
    context: Arc<TaskContext>,
    folder: TempDir,
    /// The file's listing, which stays stale until the test lists the file again.
    listed: Option<ObjectMeta>,
}

impl Fixture {
    async fn new() -> Self {
        let mut own = Self {
            cache: ColumnCache::new(64 << 20),
            context: Arc::default(),
            folder: tempfile::tempdir().unwrap(),
            listed: None,
        };
        own.write(0, Some(1));
        own.list().await;
        own
    }

    /// Writes the file in place, and sets its modification time to `seconds` after 1970.
    fn write(&self, first: i64, seconds: Option<u64>) {
        let path = self.folder.path().join("t.parquet");
        // The kernel's clock must tick between two versions.
        std::thread::sleep(Duration::from_millis(20));
        std::fs::write(&path, encoded(first)).unwrap();
        if let Some(seconds) = seconds {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(path).unwrap().set_modified(time).unwrap();
        }
    }

    async fn list(&mut self) {
        let path = Path::from_filesystem_path(self.folder.path().join("t.parquet")).unwrap();
        self.listed = LocalFileSystem::new().head(&path).await.ok();
    }

    fn file(&self) -> PartitionedFile {
        self.listed.clone().unwrap().into()
    }

    fn request(&self) -> Request {
        Request {
            statement: Some(self.cache.statement()),
            ..Request::default()
        }
    }

    fn scan(&self, columns: &[usize]) -> DataSourceExec {
        let scan = scan_of(source(), self.file(), columns);
        self.cache.serve(&scan, self.request()).unwrap()
    }

    async fn run(&self, scan: &DataSourceExec) -> Result<Vec<RecordBatch>> {
        scan.execute(0, Arc::clone(&self.context))?
            .try_collect()
            .await
    }

    /// The first column's values, and the hits.
    async fn read(&self, columns: &[usize]) -> (Vec<i64>, usize) {
        let scan = self.scan(columns);
        (values(&self.run(&scan).await.unwrap(), 0), hits(&scan))
    }

    async fn fill(&self, columns: &[usize]) {
        self.read(columns).await;
        self.read(columns).await;
    }
}

fn counting_from(first: i64) -> Vec<i64> {
    values(&[table(first)], 0)
}

#[tokio::test]
async fn a_scan_takes_what_is_held_and_reads_the_rest() {
    let own = Fixture::new().await;
    for hits in [0, 0, GROUPS] {
        assert_eq!(own.read(&[0]).await, (counting_from(0), hits));
    }
    for hits in [GROUPS, GROUPS, 2 * GROUPS] {
        assert_eq!(own.read(&[1, 0]).await, (counting_from(0), hits));
    }
    let plain = without_cache(&own.scan(&[0])).unwrap();
    assert!(plain.downcast_to_file_source::<ParquetSource>().is_some());
}

#[tokio::test]
async fn rows_that_a_held_column_rules_out_are_not_given() {
    let own = Fixture::new().await;
    own.fill(&[0]).await;
    let binary = |left, operator, right: i64| Arc::new(BinaryExpr::new(left, operator, lit(right)));
    let remainder = binary(Arc::new(Column::new("a", 0)), Operator::Modulo, 7000);
    // The second column is absent, then being filled, and then held.
    for expected in [GROUPS, GROUPS, 2 * GROUPS] {
        let mut request = own.request();
        request.tests.above = vec![binary(remainder.clone(), Operator::Eq, 0)];
        let scan = own
            .cache
            .serve(&scan_of(source(), own.file(), &[1]), request)
            .unwrap();
        let given = values(&own.run(&scan).await.unwrap(), 0);
        assert_eq!(
            (given, hits(&scan)),
            (vec![0, 7000, 14_000, 21_000, 28_000], expected)
        );
    }
}

#[tokio::test]
async fn an_old_listing_is_not_trusted() {
    let own = Fixture::new().await;
    own.fill(&[0]).await;
    own.write(7, Some(2));
    for _ in 0..3 {
        assert_eq!(own.read(&[0]).await, (counting_from(7), 0));
        assert_eq!(own.cache.bytes(), 0);
    }
}

#[tokio::test]
async fn a_deleted_file_fails_as_without_the_cache() {
    let own = Fixture::new().await;
    own.fill(&[0]).await;
    std::fs::remove_file(own.folder.path().join("t.parquet")).unwrap();
    let error = own.run(&own.scan(&[0])).await.unwrap_err().to_string();
    assert!(error.contains("not found"), "{error}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_that_keeps_its_size_time_and_inode_is_seen_to_change() {
    let mut own = Fixture::new().await;
    own.fill(&[0]).await;
    let before = own.listed.clone();
    own.write(7, Some(1));
    own.list().await;
    assert_eq!(own.listed, before);
    assert_eq!(own.read(&[0]).await, (counting_from(7), 0));
    own.fill(&[0]).await;
    assert_eq!(own.read(&[0]).await, (counting_from(7), GROUPS));
}

#[tokio::test]
async fn a_change_during_a_scan_mixes_no_versions_in_a_row_or_in_the_cache() {
    for is_filling in [false, true] {
        let own = Fixture::new().await;
        own.fill(&[0]).await;
        if is_filling {
            own.read(&[1]).await;
        }
        let mut stream = own
            .scan(&[0, 1])
            .execute(0, Arc::clone(&own.context))
            .unwrap();
        let mut batches = vec![stream.next().await.unwrap().unwrap()];
        own.write(7, Some(2));
        batches.extend(stream.try_collect::<Vec<_>>().await.unwrap());
        assert_eq!(values(&batches, 0), values(&batches, 1));
        assert_eq!(
            values(&batches, 0)[GROUP_ROWS..],
            counting_from(7)[GROUP_ROWS..]
        );
        assert_eq!(own.read(&[1]).await, (counting_from(7), 0));
    }
}

#[tokio::test]
async fn a_file_whose_time_cannot_tell_yet_is_not_kept() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut own = Fixture::new().await;
    own.write(0, Some(now + 3600));
    own.list().await;
    own.fill(&[0]).await;
    assert_eq!(own.cache.bytes(), 0);

    let mut listed = own.listed.unwrap();
    listed.last_modified = SystemTime::now().into();
    assert!(crate::StoredFile::listed(StoreKey::Local(String::new()), &listed).is_none());
}

#[tokio::test]
async fn two_stores_share_nothing_though_their_files_look_alike() {
    let (mut own, first) = (Fixture::new().await, InMemory::new());
    first.put(&"t".into(), encoded(0).into()).await.unwrap();
    own.listed = first.head(&"t".into()).await.ok();
    let stores: [Arc<dyn ObjectStore>; 2] = [Arc::new(first.fork()), Arc::new(first)];
    tokio::time::sleep(Duration::from_millis(2100)).await;
    for store in &stores {
        let url = ObjectStoreUrl::local_filesystem();
        (own.context.runtime_env()).register_object_store(url.as_ref(), Arc::clone(store));
        for hits in [0, 0, GROUPS] {
            assert_eq!(own.read(&[0]).await.1, hits);
        }
    }
}

#[tokio::test]
async fn a_scan_without_a_statement_or_with_a_limit_fills_nothing() {
    let own = Fixture::new().await;
    own.fill(&[0]).await;
    let bytes = own.cache.bytes();
    for _ in 0..3 {
        let whole = scan_of(source(), own.file(), &[0, 1]);
        let scan = own.cache.serve(&whole, Request::default()).unwrap();
        assert_eq!(values(&own.run(&scan).await.unwrap(), 1), counting_from(0));
        assert_eq!(hits(&scan), GROUPS);

        let limited = whole.with_fetch(Some(ROWS - 1)).unwrap();
        let scan = own
            .cache
            .serve(limited.downcast_ref().unwrap(), own.request())
            .unwrap();
        assert_eq!(values(&own.run(&scan).await.unwrap(), 1).len(), ROWS - 1);
    }
    assert_eq!(own.cache.bytes(), bytes);
}

#[tokio::test]
async fn an_access_plan_still_hides_its_rows() {
    let own = Fixture::new().await;
    own.fill(&[0]).await;
    let mut plan = ParquetAccessPlan::new_all(GROUPS);
    plan.skip(0);
    let scan = scan_of(source(), own.file().with_extension(plan), &[0]);
    let scan = own.cache.serve(&scan, own.request()).unwrap();
    assert_eq!(
        values(&own.run(&scan).await.unwrap(), 0),
        counting_from(0)[GROUP_ROWS..]
    );
}

#[derive(Debug)]
struct OwnReaders(DefaultParquetFileReaderFactory);

impl ParquetFileReaderFactory for OwnReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        self.0.create_reader(partition, file, footer_bytes, metrics)
    }
}

#[tokio::test]
async fn an_apps_own_readers_and_keys_are_passed_by() {
    let own = Fixture::new().await;
    let is_served = |source| {
        own.cache
            .serve(&scan_of(source, own.file(), &[0]), own.request())
    };
    let is_served = |source| is_served(source).is_some();
    let readers = || DefaultParquetFileReaderFactory::new(Arc::new(LocalFileSystem::new()));
    let with = |readers| source().with_parquet_file_reader_factory(readers);
    assert!(is_served(with(Arc::new(readers()))));
    assert!(!is_served(with(Arc::new(OwnReaders(readers())))));

    let mut options = TableParquetOptions::default();
    options.crypto.factory_id = Some("keys".into());
    assert!(!is_served(source().with_table_parquet_options(options)));
}
