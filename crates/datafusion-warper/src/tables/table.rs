//! One table that queries have used, and its state at one moment.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use parking_lot::Mutex;
use warper_core::TableId;

use super::origin::Origin;
#[cfg(not(feature = "df55"))]
use super::origin::StoreId;
use super::{CacheUse, Storage, TableInfo};

pub(super) type WeakProvider = Weak<dyn TableProvider>;

/// One table. Providers of the same files share it; any other provider has its own.
#[derive(Debug)]
pub(crate) struct Table {
    /// The name and a hash of the schema and location, so that every process computes the same id.
    /// A copy of a stored table has the stored table's id. A table that is identified only by its
    /// place in a catalog has a transient id.
    pub id: TableId,
    pub schema: SchemaRef,
    pub storage: Storage,
    /// Where its files lie, if it is a `ListingTable`.
    #[cfg_attr(feature = "df55", allow(dead_code))]
    pub urls: Vec<ListingTableUrl>,
    pub cache_use: Mutex<CacheUse>,
    pub(super) origin: Origin,
    /// A number that tells this table from a dropped table whose id it has taken over.
    incarnation: u64,
    /// Goes up whenever the rows may have changed.
    changes: AtomicU64,
    pub(super) providers: Mutex<Vec<(WeakProvider, TableReference)>>,
    /// What the app last said of the table.
    info: Mutex<Option<TableInfo>>,
    /// Keeps a provider of files alive until the table has been sketched. It could otherwise be
    /// dropped at the end of its only query.
    pub(super) pinned: Mutex<Option<Arc<dyn TableProvider>>>,
    /// When a join first waited for the sketch.
    first_wait: OnceLock<Instant>,
}

impl Table {
    pub(super) fn new(
        id: TableId,
        provider: &dyn TableProvider,
        schema: SchemaRef,
        origin: Origin,
    ) -> Self {
        let files = provider.downcast_ref::<ListingTable>();
        Self {
            id,
            schema,
            storage: Storage::of(provider),
            urls: files.map_or_else(Vec::new, |files| files.table_paths().clone()),
            cache_use: Mutex::default(),
            origin,
            incarnation: next_incarnation(),
            changes: AtomicU64::new(0),
            providers: Mutex::default(),
            info: Mutex::default(),
            pinned: Mutex::default(),
            first_wait: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        plain_name(&self.id)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name() == name || self.references().iter().any(|own| own.table() == name)
    }

    #[cfg(not(feature = "df55"))]
    pub fn store(&self) -> &StoreId {
        &self.origin.store
    }

    /// Whether only its rows tell this table from another table that has had the same id, as for a
    /// `MemTable`.
    pub fn is_known_by_content(&self) -> bool {
        !self.origin.is_files() && self.origin.entry.is_none()
    }

    /// The id that comes from the name and the schema alone. State from earlier releases has it for
    /// every table that was neither files nor described by the app.
    pub fn id_by_name(&self) -> Option<TableId> {
        Origin::default().ids(self.name(), &self.schema).next()
    }

    pub(super) fn layout(&self) -> u64 {
        self.origin.layout(&self.schema)
    }

    /// The names under which queries have used the table.
    pub fn references(&self) -> Vec<TableReference> {
        let providers = self.providers.lock();
        providers.iter().map(|(_, name)| name.clone()).collect()
    }

    pub fn info(&self) -> Option<TableInfo> {
        self.info.lock().clone()
    }

    pub(super) fn allows_scans(&self) -> bool {
        self.info
            .lock()
            .as_ref()
            .is_some_and(|info| info.allows_scans)
    }

    pub fn is_described(&self) -> bool {
        self.info.lock().is_some()
    }

    pub fn described_rows(&self) -> Option<f64> {
        Some(self.info.lock().as_ref()?.rows? as f64)
    }

    pub(super) fn describe(&self, info: TableInfo) {
        let summary = |info: &TableInfo| (info.version, info.allows_scans);
        let new = summary(&info);
        let earlier = self.info.lock().replace(info);
        if earlier.is_some_and(|earlier| summary(&earlier) != new) {
            self.note_change();
        }
    }

    pub fn unpin(&self) {
        self.pinned.lock().take();
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    pub fn first_wait(&self) -> Instant {
        *self.first_wait.get_or_init(Instant::now)
    }

    pub fn is_dropped(&self) -> bool {
        let providers = self.providers.lock();
        providers.iter().all(|(weak, _)| weak.strong_count() == 0)
    }

    /// Whether the table has been forgotten, or another has taken its id.
    pub fn is_retired(&self) -> bool {
        self.providers.lock().is_empty()
    }

    /// Whether the app still holds a provider of this table.
    pub(super) fn is_in_use(&self) -> bool {
        let pinned = self.pinned.lock().as_ref().map(address);
        let providers = self.providers.lock();
        providers.iter().any(|(weak, _)| {
            weak.strong_count() > usize::from(pinned == Some(weak.as_ptr().addr()))
        })
    }
}

/// The name that the app gave a table.
pub(crate) fn plain_name(id: &TableId) -> &str {
    let id = id.as_str();
    id.rsplit_once('@').map_or(id, |(name, _)| name)
}

/// A table at one moment.
#[derive(Clone, Debug)]
pub(crate) struct TableUse {
    pub table: Arc<Table>,
    pub incarnation: u64,
    pub changes: u64,
}

impl TableUse {
    pub fn new(table: &Arc<Table>) -> Self {
        Self {
            table: Arc::clone(table),
            incarnation: table.incarnation,
            changes: table.changes.load(SeqCst),
        }
    }

    pub fn is_current(&self) -> bool {
        let now = Self::new(&self.table);
        (now.incarnation, now.changes) == (self.incarnation, self.changes)
    }
}

pub(super) fn address(provider: &Arc<dyn TableProvider>) -> usize {
    Arc::as_ptr(provider).addr()
}

pub(crate) fn next_incarnation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, SeqCst)
}
