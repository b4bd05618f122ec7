use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Instant;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::{MemTable, TableProvider};
use datafusion::logical_expr::UNNAMED_TABLE;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use warper_core::{TableId, fingerprint};

/// Providers past this many are not tracked, and get DataFusion's own estimates.
const MAX_PROVIDERS: usize = 4096;

/// Where a table's rows are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    Memory,
    LocalFiles,
    RemoteFiles,
    Unknown,
}

/// One table. Providers of the same files share it; any other provider has its own.
#[derive(Debug)]
pub(crate) struct Table {
    /// The name and a hash of the schema and location, so that every process gives the same.
    pub id: TableId,
    pub schema: SchemaRef,
    pub storage: Storage,
    /// Goes up when a new table takes over the id of a dropped one.
    incarnation: AtomicU64,
    /// Goes up whenever the rows may have changed.
    changes: AtomicU64,
    providers: Mutex<Vec<(Weak<dyn TableProvider>, TableReference)>>,
    /// A provider of files can die with its one query. This keeps it until it has been sketched.
    pinned: Mutex<Option<Arc<dyn TableProvider>>>,
    /// When a join first waited for the sketch.
    first_wait: Mutex<Option<Instant>>,
}

impl Table {
    pub fn name(&self) -> &str {
        plain_name(&self.id)
    }

    pub fn provider(&self) -> Option<Arc<dyn TableProvider>> {
        let providers = self.providers.lock();
        providers.iter().find_map(|(weak, _)| weak.upgrade())
    }

    /// The names under which queries have used the table.
    pub fn references(&self) -> Vec<TableReference> {
        let providers = self.providers.lock();
        providers.iter().map(|(_, name)| name.clone()).collect()
    }

    pub fn unpin(&self) {
        self.pinned.lock().take();
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    pub fn first_wait(&self) -> Instant {
        *self.first_wait.lock().get_or_insert_with(Instant::now)
    }

    pub fn is_dropped(&self) -> bool {
        let providers = self.providers.lock();
        providers.iter().all(|(weak, _)| weak.strong_count() == 0)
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
            incarnation: table.incarnation.load(SeqCst),
            changes: table.changes.load(SeqCst),
        }
    }

    pub fn is_current(&self) -> bool {
        let now = Self::new(&self.table);
        (now.incarnation, now.changes) == (self.incarnation, self.changes)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tables(RwLock<Registry>);

#[derive(Debug, Default)]
struct Registry {
    /// The weak reference keeps any other provider from getting the same address.
    by_address: HashMap<usize, (Weak<dyn TableProvider>, Arc<Table>)>,
    by_id: BTreeMap<TableId, Arc<Table>>,
    /// The providers that the app has opted in.
    scannable: Vec<Weak<dyn TableProvider>>,
}

fn address(provider: &Arc<dyn TableProvider>) -> usize {
    Arc::as_ptr(provider).addr()
}

impl Tables {
    pub fn find(&self, provider: &Arc<dyn TableProvider>) -> Option<Arc<Table>> {
        let registry = self.0.read();
        Some(Arc::clone(&registry.by_address.get(&address(provider))?.1))
    }

    pub fn track(
        &self,
        provider: &Arc<dyn TableProvider>,
        name: &TableReference,
    ) -> Option<Arc<Table>> {
        self.find(provider)
            .or_else(|| self.0.write().add(provider, name))
    }

    pub fn all(&self) -> Vec<Arc<Table>> {
        self.0.read().by_id.values().cloned().collect()
    }

    pub fn allow_scans(&self, provider: &Arc<dyn TableProvider>) {
        let mut registry = self.0.write();
        registry.scannable.retain(|weak| weak.strong_count() > 0);
        registry.scannable.push(Arc::downgrade(provider));
    }

    pub fn is_opted_in(&self, provider: &Arc<dyn TableProvider>) -> bool {
        let registry = self.0.read();
        registry
            .scannable
            .iter()
            .any(|weak| weak.as_ptr().addr() == address(provider))
    }
}

impl Registry {
    fn add(
        &mut self,
        provider: &Arc<dyn TableProvider>,
        name: &TableReference,
    ) -> Option<Arc<Table>> {
        if let Some((_, table)) = self.by_address.get(&address(provider)) {
            return Some(Arc::clone(table));
        }
        self.by_address
            .retain(|_, (weak, _)| weak.strong_count() > 0);
        self.by_id.retain(|_, table| Arc::strong_count(table) > 1);
        if self.by_address.len() >= MAX_PROVIDERS {
            return None;
        }

        let (storage, location) = locate(provider.as_ref());
        let schema = provider.schema();
        let columns: Vec<_> = (schema.fields().iter())
            .map(|field| (field.name(), field.data_type().to_string()))
            .collect();
        let file_name = location
            .first()
            .and_then(|url| url.trim_end_matches('/').rsplit('/').next());
        let label = file_name
            .filter(|_| name.table() == UNNAMED_TABLE)
            .unwrap_or(name.table());
        let mut ids = (0u64..).map(|twin| {
            let hash = fingerprint(&(&columns, &location, twin));
            TableId::from(format!("{label}@{hash:016x}").as_str())
        });
        let is_files = !location.is_empty();
        let id = ids.find(|id| is_files || self.by_id.get(id).is_none_or(|t| t.is_dropped()))?;

        let table = self.by_id.entry(id.clone()).or_insert_with(|| {
            Arc::new(Table {
                id,
                schema,
                storage,
                incarnation: AtomicU64::new(next_incarnation()),
                changes: AtomicU64::new(0),
                providers: Mutex::default(),
                pinned: Mutex::default(),
                first_wait: Mutex::default(),
            })
        });
        if is_files {
            *table.pinned.lock() = Some(Arc::clone(provider));
        } else {
            table.incarnation.store(next_incarnation(), SeqCst);
            table.first_wait.lock().take();
        }
        let mut providers = table.providers.lock();
        providers.retain(|(weak, _)| weak.strong_count() > 0);
        providers.push((Arc::downgrade(provider), name.clone()));
        (self.by_address).insert(
            address(provider),
            (Arc::downgrade(provider), Arc::clone(table)),
        );
        Some(Arc::clone(table))
    }
}

fn next_incarnation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, SeqCst)
}

fn locate(provider: &dyn TableProvider) -> (Storage, Vec<String>) {
    match provider.downcast_ref::<ListingTable>() {
        Some(files) => {
            let paths = files.table_paths();
            let local = paths.iter().all(|path| path.scheme() == "file");
            let glob = |path: &ListingTableUrl| {
                path.get_glob()
                    .as_ref()
                    .map_or(String::new(), ToString::to_string)
            };
            let urls = paths.iter().map(|path| format!("{path}{}", glob(path)));
            (
                if local {
                    Storage::LocalFiles
                } else {
                    Storage::RemoteFiles
                },
                urls.collect(),
            )
        }
        None if provider.is::<MemTable>() => (Storage::Memory, Vec::new()),
        None => (Storage::Unknown, Vec::new()),
    }
}
