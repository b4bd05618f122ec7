use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::Session;
use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::UNNAMED_TABLE;
use foldhash::HashMap;
use parking_lot::RwLock;
use warper_core::TableId;

use super::catalogs::{Catalogs, full_name};
use super::origin::{Origin, StoreId};
use super::table::{Table, WeakProvider, address};
use super::{Forgotten, Storage, TableHook};

/// Providers past this many are not tracked, and get DataFusion's own estimates.
const MAX_PROVIDERS: usize = 4096;

pub(crate) struct Tables {
    registry: RwLock<Registry>,
    hook: TableHook,
    catalogs: Catalogs,
    /// Whether tables in memory may be read, and so can be identified by their content.
    may_read: bool,
}

#[derive(Debug, Default)]
struct Registry {
    /// The tables of each provider. A provider of files is a different table for each object store
    /// in which sessions resolve its URLs. The weak reference keeps any other provider from getting
    /// the same address.
    by_address: HashMap<usize, (WeakProvider, Vec<Arc<Table>>)>,
    by_id: BTreeMap<TableId, Arc<Table>>,
    /// The tables that have proved to be copies of stored tables. It maps the first id of the
    /// copy's location to the id of the stored table.
    renamed: BTreeMap<TableId, TableId>,
    /// The providers that the app has allowed Warper to scan.
    scannable: Vec<WeakProvider>,
    /// What the background thread has yet to forget.
    forgotten: Vec<Forgotten>,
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
        if let Some(info) = info {
            table.describe(info);
        }
        Some(table)
    }

    /// Calls the app's hook again for a table that it has described, since the same provider may
    /// show later commits.
    pub fn ask_again(&self, table: &Table) {
        let Some(earlier) = table.info() else {
            return;
        };
        let newest = table.providers.lock().last().cloned();
        let info = newest
            .and_then(|(weak, _)| self.hook.ask(earlier.asked_as.as_ref()?, &weak.upgrade()?));
        if let Some(info) = info
            && info.identity == earlier.identity
        {
            table.describe(info);
        }
    }

    /// Retires `table`, and moves its providers to a new table with `id`. Later providers of the
    /// same files get that table too.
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
        // Track the table first, since it may have stored state although no query of this process
        // has used it.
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
        let unasked =
            matches!(table.storage, Storage::Memory | Storage::LocalFiles) || table.allows_scans();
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
        // The table has just become readable. Note a change, so that the background thread does not
        // wait for its next poll of a remote table.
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
        let label = match origin.file_name() {
            Some(file_name) if name.table() == UNNAMED_TABLE => file_name,
            _ => name.table(),
        };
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
        let table = Arc::new(Table::new(id.clone(), provider, schema, origin));
        self.by_id.insert(id, Arc::clone(&table));
        Some(table)
    }

    /// Forgets the tables with this label, except the tracked tables for which `is_gone` is false.
    fn forget(&mut self, label: &str, is_gone: impl Fn(&Table) -> bool) {
        let labelled = self.by_id.values().filter(|table| table.name() == label);
        let (gone, spared): (Vec<_>, Vec<_>) = labelled.cloned().partition(|table| is_gone(table));
        gone.iter().for_each(|table| self.retire(&table.id));
        Forgotten::new(label, spared.iter().map(|table| &table.id)).add_to(&mut self.forgotten);
    }

    /// Detaches a table from its providers. A provider that is queried again becomes a new table.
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
