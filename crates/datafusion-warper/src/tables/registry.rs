use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::UNNAMED_TABLE;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use warper_core::TableId;

use super::catalogs::{Catalogs, full_name};
use super::origin::{Origin, StoreId};
use super::{CacheUse, Forgotten, Storage, TableHook, TableInfo};

/// Providers past this many are not tracked, and get DataFusion's own estimates.
const MAX_PROVIDERS: usize = 4096;

type WeakProvider = Weak<dyn TableProvider>;

/// One table. Providers of the same files share it; any other provider has its own.
#[derive(Debug)]
pub(crate) struct Table {
    /// The name and a hash of the schema and location, so that every process gives the same.
    /// A copy of a stored table has the id of that one. A table that has only its place in a
    /// catalog to go by has a transient id.
    pub id: TableId,
    pub schema: SchemaRef,
    pub storage: Storage,
    /// Where its files lie, if it is a `ListingTable`.
    #[cfg_attr(feature = "df55", allow(dead_code))]
    pub urls: Vec<ListingTableUrl>,
    pub cache_use: Mutex<CacheUse>,
    origin: Origin,
    /// Tells a table from a dropped one whose id it has taken over.
    incarnation: u64,
    /// Goes up whenever the rows may have changed.
    changes: AtomicU64,
    providers: Mutex<Vec<(WeakProvider, TableReference)>>,
    /// What the app last said of the table.
    info: Mutex<Option<TableInfo>>,
    /// A provider of files can die with its one query. This keeps it until it has been sketched.
    pinned: Mutex<Option<Arc<dyn TableProvider>>>,
    /// When a join first waited for the sketch.
    first_wait: OnceLock<Instant>,
}

impl Table {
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

    /// Whether only its rows tell it from another table that has had its id.
    pub fn is_known_by_content(&self) -> bool {
        !self.origin.is_files() && self.origin.entry.is_none()
    }

    /// The id that earlier releases gave any such table, unless it was files or described.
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

    pub fn is_described(&self) -> bool {
        self.info.lock().is_some()
    }

    pub fn described_rows(&self) -> Option<f64> {
        Some(self.info.lock().as_ref()?.rows? as f64)
    }

    fn describe(&self, info: TableInfo) {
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

    /// Whether the app still has a provider of it.
    fn is_in_use(&self) -> bool {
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

pub(crate) struct Tables {
    registry: RwLock<Registry>,
    hook: TableHook,
    catalogs: Catalogs,
    /// Whether tables in memory may be read, and so can be known by their content.
    may_read: bool,
}

#[derive(Debug, Default)]
struct Registry {
    /// A provider of files is one table for each store in which sessions resolve its URLs.
    /// The weak reference keeps any other provider from getting the same address.
    by_address: HashMap<usize, (WeakProvider, Vec<Arc<Table>>)>,
    by_id: BTreeMap<TableId, Arc<Table>>,
    /// By the first id that a location gives, the id of the stored table that is a copy of it.
    renamed: BTreeMap<TableId, TableId>,
    /// The providers that the app has opted in.
    scannable: Vec<WeakProvider>,
    /// What the background thread has yet to forget.
    forgotten: Vec<Forgotten>,
}

fn address(provider: &Arc<dyn TableProvider>) -> usize {
    Arc::as_ptr(provider).addr()
}

impl Tables {
    pub fn new(hook: TableHook, may_read: bool) -> Self {
        Self {
            registry: RwLock::default(),
            hook,
            catalogs: Catalogs::default(),
            may_read,
        }
    }

    /// The provider's table, in whichever store it was last seen.
    pub fn find(&self, provider: &Arc<dyn TableProvider>) -> Option<Arc<Table>> {
        self.registry.read().tables_of(provider).last().cloned()
    }

    /// The provider's table, for a session with this runtime.
    pub fn find_in(
        &self,
        provider: &Arc<dyn TableProvider>,
        runtime: &RuntimeEnv,
    ) -> Option<Arc<Table>> {
        let store = StoreId::of(provider.as_ref(), runtime);
        self.registry.read().find(provider, &store)
    }

    pub fn track(
        &self,
        provider: &Arc<dyn TableProvider>,
        name: &TableReference,
        session: &dyn Session,
    ) -> Option<Arc<Table>> {
        self.find_in(provider, session.runtime_env()).or_else(|| {
            let full_name = full_name(name, session);
            let entry = || self.catalogs.entry(&full_name, session);
            self.add(provider, [name, &full_name], session.runtime_env(), entry)
        })
    }

    fn add(
        &self,
        provider: &Arc<dyn TableProvider>,
        [name, full_name]: [&TableReference; 2],
        runtime: &RuntimeEnv,
        entry: impl FnOnce() -> u64,
    ) -> Option<Arc<Table>> {
        let info = self.hook.ask(full_name, provider);
        let identity = info.as_ref().map(|info| info.identity.as_str());
        let mut origin = Origin::of(provider.as_ref(), runtime).with_identity(identity);
        let has_content = self.may_read && Storage::of(provider.as_ref()) == Storage::Memory;
        origin.entry = (!origin.is_files() && !has_content).then(entry);
        let table = self.registry.write().add(provider, name, origin)?;
        info.into_iter().for_each(|info| table.describe(info));
        Some(table)
    }

    /// Asks the app about a table that it has described, since a provider may follow commits.
    pub fn ask_again(&self, table: &Table) {
        let Some(earlier) = table.info() else {
            return;
        };
        let newest = table.providers.lock().last().cloned();
        let info = newest
            .and_then(|(weak, _)| self.hook.ask(earlier.asked_as.as_ref()?, &weak.upgrade()?));
        (info.filter(|info| info.identity == earlier.identity))
            .into_iter()
            .for_each(|info| table.describe(info));
    }

    /// Retires `table`, and gives its providers and later ones of its files a table with `id`.
    pub fn rename(&self, table: &Table, id: &TableId) -> Option<Arc<Table>> {
        let mut registry = self.registry.write();
        let providers = table.providers.lock().clone().into_iter();
        let providers = providers.filter_map(|(weak, name)| Some((weak.upgrade()?, name)));
        let providers: Vec<_> = providers.collect();
        if providers.is_empty() || registry.by_id.contains_key(id) {
            return None;
        }
        let own = table.origin.ids(table.name(), &table.schema).next()?;
        registry.renamed.retain(|_, other| other != id);
        registry.renamed.insert(own, id.clone());
        registry.retire(&table.id);
        let mut renamed = None;
        for (provider, name) in &providers {
            renamed = registry.add(provider, name, table.origin.clone());
        }
        renamed
    }

    pub fn all(&self) -> Vec<Arc<Table>> {
        self.registry.read().by_id.values().cloned().collect()
    }

    pub fn allow_scans(&self, provider: &Arc<dyn TableProvider>) {
        let mut registry = self.registry.write();
        registry.scannable.retain(|weak| weak.strong_count() > 0);
        registry.scannable.push(Arc::downgrade(provider));
    }

    /// The newest of the table's providers that is still there, and that Warper may read.
    pub fn readable_provider(&self, table: &Table) -> Option<Arc<dyn TableProvider>> {
        self.registry.read().readable_provider(table)
    }

    /// Forgets every table of this name, and says whether any was tracked.
    pub fn forget_named(&self, name: &str) -> bool {
        let mut registry = self.registry.write();
        let is_named = |table: &Table| table.is_named(name);
        let named = registry.by_id.values().filter(|table| is_named(table));
        let mut labels: Vec<_> = named.map(|table| table.name().to_owned()).collect();
        let tracked = !labels.is_empty();
        labels.push(name.to_owned());
        (labels.iter()).for_each(|label| registry.forget(label, is_named));
        tracked
    }

    /// Forgets a table and its earlier forms, but not another session's table of the same name.
    pub fn forget_dropped(
        &self,
        provider: &Arc<dyn TableProvider>,
        name: &TableReference,
        runtime: &RuntimeEnv,
    ) {
        // No query of this process need have used it.
        if self.find_in(provider, runtime).is_none() {
            self.add(provider, [name; 2], runtime, || 0);
        }
        let origin = Origin::of(provider.as_ref(), runtime);
        let mut registry = self.registry.write();
        let own = registry.tables_of(provider).to_vec();
        let is_gone = |table: &Table| {
            own.iter().any(|own| own.id == table.id)
                || !table.is_in_use() && table.origin.has_location_of(&origin)
        };
        for label in own.iter().map(|own| own.name()).chain([name.table()]) {
            registry.forget(label, is_gone);
        }
    }

    pub fn take_forgotten(&self) -> Vec<Forgotten> {
        std::mem::take(&mut self.registry.write().forgotten)
    }
}

impl Registry {
    fn tables_of(&self, provider: &Arc<dyn TableProvider>) -> &[Arc<Table>] {
        let entry = self.by_address.get(&address(provider));
        entry.map_or(&[], |(_, tables)| tables)
    }

    fn find(&self, provider: &Arc<dyn TableProvider>, store: &StoreId) -> Option<Arc<Table>> {
        let mut tables = self.tables_of(provider).iter();
        tables.find(|table| table.origin.store == *store).cloned()
    }

    fn readable_provider(&self, table: &Table) -> Option<Arc<dyn TableProvider>> {
        let unasked = matches!(table.storage, Storage::Memory | Storage::LocalFiles)
            || (table.info.lock().as_ref()).is_some_and(|info| info.allows_scans);
        let providers = table.providers.lock();
        let providers = providers.iter().rev().map(|(weak, _)| weak);
        providers
            .filter(|weak| unasked || self.scannable.iter().any(|allowed| allowed.ptr_eq(weak)))
            .find_map(Weak::upgrade)
    }

    fn add(
        &mut self,
        provider: &Arc<dyn TableProvider>,
        name: &TableReference,
        origin: Origin,
    ) -> Option<Arc<Table>> {
        if let Some(table) = self.find(provider, &origin.store) {
            return Some(table);
        }
        self.by_address
            .retain(|_, (weak, _)| weak.strong_count() > 0);
        self.by_id.retain(|_, table| Arc::strong_count(table) > 1);
        if self.by_address.len().max(self.tables_of(provider).len()) >= MAX_PROVIDERS {
            return None;
        }

        let table = self.table_for(provider.as_ref(), name, origin)?;
        let was_unreadable = !table.is_retired() && self.readable_provider(&table).is_none();
        {
            let mut providers = table.providers.lock();
            providers.retain(|(weak, _)| weak.strong_count() > 0);
            providers.push((Arc::downgrade(provider), name.clone()));
        }
        if table.origin.is_files() {
            *table.pinned.lock() = Some(Arc::clone(provider));
        }
        // The background thread should not wait for its next look at a remote table.
        if was_unreadable
            && table.storage == Storage::RemoteFiles
            && self.readable_provider(&table).is_some()
        {
            table.note_change();
        }
        let entry = self.by_address.entry(address(provider));
        let (_, tables) = entry.or_insert_with(|| (Arc::downgrade(provider), Vec::new()));
        tables.push(Arc::clone(&table));
        Some(table)
    }

    /// The table of the same files, or else a new one under the first id that is not in use.
    fn table_for(
        &mut self,
        provider: &dyn TableProvider,
        name: &TableReference,
        origin: Origin,
    ) -> Option<Arc<Table>> {
        let schema = provider.schema();
        let file_name = origin.file_name().filter(|_| name.table() == UNNAMED_TABLE);
        let label = file_name.unwrap_or(name.table());
        let renamed = self
            .renamed
            .get(&origin.ids(label, &schema).next()?)
            .cloned();
        let ids = || {
            renamed
                .clone()
                .into_iter()
                .chain(origin.ids(label, &schema))
        };
        if origin.is_files() {
            let mut alike = ids().map_while(|id| self.by_id.get(&id));
            if let Some(same) = alike.find(|table| table.origin == origin) {
                return Some(Arc::clone(same));
            }
        }
        let id = ids().find(|id| self.by_id.get(id).is_none_or(|table| !table.is_in_use()))?;
        self.retire(&id);
        let files = provider.downcast_ref::<ListingTable>();
        let table = Arc::new(Table {
            id: id.clone(),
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
        });
        self.by_id.insert(id, Arc::clone(&table));
        Some(table)
    }

    /// Forgets the tables with this label, but for the tracked ones that fail `is_gone`.
    fn forget(&mut self, label: &str, is_gone: impl Fn(&Table) -> bool) {
        let labelled = self.by_id.values().filter(|table| table.name() == label);
        let (gone, spared): (Vec<_>, Vec<_>) = labelled.cloned().partition(|table| is_gone(table));
        gone.iter().for_each(|table| self.retire(&table.id));
        Forgotten::new(label, spared.iter().map(|table| &table.id)).add_to(&mut self.forgotten);
    }

    /// Cuts a table off from its providers. One that is queried again becomes a new table.
    fn retire(&mut self, id: &TableId) {
        let Some(table) = self.by_id.remove(id) else {
            return;
        };
        table.unpin();
        for (weak, _) in table.providers.lock().drain(..) {
            if let Some((_, tables)) = self.by_address.get_mut(&weak.as_ptr().addr()) {
                tables.retain(|other| other.id != *id);
            }
        }
    }
}

pub(crate) fn next_incarnation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, SeqCst)
}
