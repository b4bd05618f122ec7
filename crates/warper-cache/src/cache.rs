use std::fmt;
use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;

use crate::demand::Statement;
use crate::entries::Entries;
use crate::key::StoredFile;
use crate::scan::{CachedSource, Request};

/// Decoded columns of Parquet files. Clones share them.
#[derive(Clone)]
pub struct ColumnCache(Arc<Entries>);

impl fmt::Debug for ColumnCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnCache").finish_non_exhaustive()
    }
}

impl ColumnCache {
    /// A cache that holds at most `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Entries::new(bytes)))
    }

    /// Starts a statement. All its scans count as one use of a column.
    pub fn statement(&self) -> Statement {
        self.0.statement()
    }

    /// Returns `scan` changed to use this cache, or `None` if the cache cannot serve such a scan.
    ///
    /// No more filters, projections or orderings can be pushed into the new scan, so this should be
    /// the last change to a plan.
    pub fn serve(&self, scan: &DataSourceExec, request: Request) -> Option<DataSourceExec> {
        let (files, parquet) = scan.downcast_to_file_source::<ParquetSource>()?;
        let source = CachedSource::new(files, parquet, Arc::clone(&self.0), request)?;
        Some(with_source(scan, files, Arc::new(source)))
    }

    /// The bytes of all entries, and of those that are being filled.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// The cached bytes of the files that `is_counted` selects.
    pub fn bytes_of(&self, is_counted: impl Fn(&StoredFile) -> bool) -> usize {
        self.0.bytes_of(is_counted)
    }

    /// Drops the entries of some files. Statements that have started add no more entries.
    pub fn forget(&self, is_forgotten: impl Fn(&StoredFile) -> bool) {
        self.0.forget(is_forgotten);
    }
}

/// Undoes [`ColumnCache::serve`]. Returns `None` if `scan` does not use a cache.
pub fn without_cache(scan: &DataSourceExec) -> Option<DataSourceExec> {
    let (files, cached) = scan.downcast_to_file_source::<CachedSource>()?;
    Some(with_source(scan, files, Arc::new(cached.parquet().clone())))
}

fn with_source(
    scan: &DataSourceExec,
    files: &FileScanConfig,
    source: Arc<dyn FileSource>,
) -> DataSourceExec {
    let mut files = files.clone();
    files.file_source = source;
    scan.clone().with_data_source(Arc::new(files))
}
