//! Notices `DROP TABLE`, `DROP SCHEMA` and `DROP DATABASE`.
//!
//! A session runs these on its catalog without planning them, so Warper wraps the catalog. It wraps
//! only DataFusion's own catalog types, since a wrapper would break an app's downcasts to its own
//! types.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileCatalog, DynamicFileSchemaProvider,
    MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider, SchemaProvider,
};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::{TableProvider, TableType};
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::FutureExt;
use parking_lot::Mutex;

use crate::compat::since_56;
use crate::warper::Warper;

/// Wraps the session's catalogs, so that they tell `warper` when a table is dropped.
pub(crate) fn reporting_drops(
    state: &SessionState,
    warper: &Warper,
) -> Arc<dyn CatalogProviderList> {
    let mut inner = state.catalog_list();
    if let Some(earlier) = inner.downcast_ref::<Reporting<dyn CatalogProviderList>>() {
        inner = &earlier.inner;
    }
    let inner = Arc::clone(inner);
    if !inner.is::<MemoryCatalogProviderList>() && !inner.is::<DynamicFileCatalog>() {
        return inner;
    }
    let listener = Arc::new(Listener {
        warper: warper.clone(),
        runtime: Arc::clone(state.runtime_env()),
    });
    Arc::new(Reporting {
        inner,
        name: String::new(),
        listener,
    })
}

type NamedTable = (TableReference, Arc<dyn TableProvider>);

#[derive(Debug)]
struct Listener {
    warper: Warper,
    runtime: Arc<RuntimeEnv>,
}

impl Listener {
    fn dropped(&self, tables: impl IntoIterator<Item = NamedTable>) {
        for (name, table) in tables {
            if table.table_type() != TableType::View {
                self.warper.table_dropped(&name, &table, &self.runtime);
            }
        }
    }
}

fn is_in_memory(schema: &dyn SchemaProvider) -> bool {
    schema.is::<MemorySchemaProvider>() || schema.is::<DynamicFileSchemaProvider>()
}

fn tables_of(catalog: &dyn CatalogProvider, catalog_name: &str, schema: &str) -> Vec<NamedTable> {
    let full_name = |name: &str| TableReference::full(catalog_name, schema, name);
    let Some(schema) = catalog.schema(schema).filter(|s| is_in_memory(s.as_ref())) else {
        return Vec::new();
    };
    let table = |name: &str| schema.table(name).now_or_never()?.ok()?;
    let names = schema.table_names().into_iter();
    names
        .filter_map(|name| table(&name).map(|table| (full_name(&name), table)))
        .collect()
}

/// A list of catalogs, or one catalog.
#[derive(Debug)]
struct Reporting<T: ?Sized> {
    inner: Arc<T>,
    /// The catalog's name. It is empty for a list of catalogs.
    name: String,
    listener: Arc<Listener>,
}

impl CatalogProviderList for Reporting<dyn CatalogProviderList> {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.register_catalog(name, catalog)
    }

    since_56! {
        fn deregister_catalog(
            &self,
            name: &str,
            cascade: bool,
        ) -> Result<Option<Arc<dyn CatalogProvider>>> {
            // Deregistering empties the catalog, so its tables are listed first.
            let mut tables = Vec::new();
            if let Some(catalog) = self.inner.catalog(name) {
                for schema in catalog.schema_names() {
                    tables.extend(tables_of(catalog.as_ref(), name, &schema));
                }
            }
            let catalog = self.inner.deregister_catalog(name, cascade)?;
            self.listener.dropped(tables);
            Ok(catalog)
        }
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        let inner = self.inner.catalog(name)?;
        if !inner.is::<MemoryCatalogProvider>() && !self.inner.is::<DynamicFileCatalog>() {
            return Some(inner);
        }
        let listener = Arc::clone(&self.listener);
        Some(Arc::new(Reporting {
            inner,
            name: name.to_owned(),
            listener,
        }))
    }
}

impl CatalogProvider for Reporting<dyn CatalogProvider> {
    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let inner = self.inner.schema(name)?;
        if !is_in_memory(inner.as_ref()) {
            return Some(inner);
        }
        Some(Arc::new(ReportingSchema {
            inner,
            listener: Arc::clone(&self.listener),
            catalog: self.name.clone(),
            name: name.to_owned(),
            looked_up: Mutex::default(),
        }))
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(
        &self,
        name: &str,
        cascade: bool,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        let tables = tables_of(self.inner.as_ref(), &self.name, name);
        let schema = self.inner.deregister_schema(name, cascade)?;
        self.listener.dropped(tables);
        Ok(schema)
    }

    since_56! {
        fn prepare_deregister_catalog(&self, cascade: bool) -> Result<()> {
            self.inner.prepare_deregister_catalog(cascade)
        }
    }
}

/// One use of a schema: each call of [`CatalogProvider::schema`] makes a new one.
#[derive(Debug)]
struct ReportingSchema {
    inner: Arc<dyn SchemaProvider>,
    catalog: String,
    name: String,
    listener: Arc<Listener>,
    /// The table that was last looked up. `DROP TABLE` looks its table up, to check that it is not
    /// a view, and then deregisters it. `SessionContext::deregister_table` looks nothing up, and
    /// only releases a provider, so it does not count as a drop.
    looked_up: Mutex<Option<String>>,
}

#[async_trait]
impl SchemaProvider for ReportingSchema {
    fn owner_name(&self) -> Option<&str> {
        self.inner.owner_name()
    }

    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        *self.looked_up.lock() = Some(name.to_owned());
        self.inner.table(name).await
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        self.inner.table_type(name).await
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.inner.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let table = self.inner.deregister_table(name)?;
        let dropped = self.looked_up.lock().take().filter(|found| found == name);
        let dropped = dropped.map(|name| TableReference::full(&*self.catalog, &*self.name, name));
        self.listener.dropped(dropped.zip(table.clone()));
        Ok(table)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}
