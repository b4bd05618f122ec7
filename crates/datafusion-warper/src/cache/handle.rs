//! One Warper's cache of columns. It maps tables to the files that the cache holds.

use std::sync::Arc;

use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::{MemTable, TableProvider};
use object_store::path::Path;
use warper_cache::{ColumnCache, Listener, StoreKey, StoredFile};

use crate::shapes::totals;
use crate::tables::{Storage, StoreId, Table, Tables};

pub(crate) struct Cache(pub(super) ColumnCache);

impl Cache {
    pub fn new(bytes: usize) -> Option<Self> {
        (bytes > 0).then(|| Self(ColumnCache::new(bytes)))
    }

    pub fn bytes_of(&self, table: &Table) -> usize {
        self.0.bytes_of(|file| has_file(table, file))
    }

    pub fn forget_named(&self, name: &str, tables: &Tables) {
        let all = tables.all().into_iter();
        let (named, others): (Vec<_>, Vec<_>) = all.partition(|table| table.is_named(name));
        // A table may have been scanned but never tracked. So keep only the files that surely
        // belong to another table.
        self.forget(|file| any_has(&named, file) || !any_has(&others, file));
    }

    pub fn forget_dropped(&self, provider: &dyn TableProvider, tables: &Tables) {
        if let Some(files) = provider.downcast_ref::<ListingTable>() {
            self.forget(|file| lies_under(files.table_paths(), file.path()));
        } else if !provider.is::<MemTable>() {
            // An app's own provider may have scanned any file.
            let mut others = tables.all();
            others.retain(|table| table.storage != Storage::Unknown);
            self.forget(|file| !any_has(&others, file));
        }
    }

    fn forget(&self, is_forgotten: impl Fn(&StoredFile) -> bool) {
        self.0.forget(is_forgotten);
        totals::level("warper_cache_bytes", || self.0.bytes());
    }
}

/// A listener that counts a scan's cache hits and misses: in the global metrics, and for those of
/// `tables` that contain the file at `path`.
pub(super) fn listener(cache: &ColumnCache, tables: &[Arc<Table>], path: &Path) -> Listener {
    let tables = tables.iter().filter(|table| lies_under(&table.urls, path));
    let (tables, cache) = (Vec::from_iter(tables.cloned()), cache.clone());
    Arc::new(move |file, lookups| {
        let (hits, misses) = (lookups.hits as u64, lookups.misses as u64);
        for table in tables.iter().filter(|table| is_on(table, file.store())) {
            table.cache_use.lock().add(hits, misses);
        }
        totals::count("warper_cache_hits_total", hits);
        totals::count("warper_cache_misses_total", misses);
        totals::level("warper_cache_bytes", || cache.bytes());
    })
}

fn any_has(tables: &[Arc<Table>], file: &StoredFile) -> bool {
    tables.iter().any(|table| has_file(table, file))
}

fn has_file(table: &Table, file: &StoredFile) -> bool {
    is_on(table, file.store()) && lies_under(&table.urls, file.path())
}

fn is_on(table: &Table, store: &StoreKey) -> bool {
    match (table.store(), store) {
        (StoreId::Local(own), StoreKey::Local(other)) => own == other,
        (StoreId::Instance(own), StoreKey::Instance(other)) => own.ptr_eq(other),
        _ => false,
    }
}

fn lies_under(urls: &[ListingTableUrl], path: &Path) -> bool {
    // Which files a glob matches depends on whether subdirectories are ignored, so try both ways.
    (urls.iter()).any(|url| url.contains(path, false) || url.contains(path, true))
}
