//! A name stands for one table only within one live catalog.

use std::any::Any;
use std::sync::{Arc, Weak};

use datafusion::catalog::Session;
use datafusion::common::TableReference;
use datafusion::logical_expr::UNNAMED_TABLE;
use foldhash::HashMap;
use parking_lot::Mutex;
use warper_core::fingerprint;

use super::info::shielded;

type Catalog = dyn Any + Send + Sync;

/// `name` with the session's default catalog and schema, where it leaves those out.
pub(super) fn full_name(name: &TableReference, session: &dyn Session) -> TableReference {
    let defaults = &session.config_options().catalog;
    match name.table() {
        UNNAMED_TABLE => name.clone(),
        _ => (name
            .clone()
            .resolve(&defaults.default_catalog, &defaults.default_schema))
        .into(),
    }
}

/// Gives each catalog a number that no other ever gets.
#[derive(Default)]
pub(super) struct Catalogs(Mutex<Numbers>);

#[derive(Default)]
struct Numbers {
    /// The weak reference keeps any other catalog from getting the same address.
    by_address: HashMap<usize, (Weak<Catalog>, u64)>,
    last: u64,
}

impl Catalogs {
    /// A number that is the same for all providers that one catalog gives under `full_name`. A
    /// provider that is in no catalog, such as one from `read_table`, gets a number of its own.
    pub fn entry(&self, full_name: &TableReference, session: &dyn Session) -> u64 {
        let catalog = shielded(|| catalog_of(full_name, session)).flatten();
        let Numbers { by_address, last } = &mut *self.0.lock();
        let mut next = || {
            *last += 1;
            *last
        };
        by_address.retain(|_, (weak, _)| weak.strong_count() > 0);
        let number = match catalog {
            Some(catalog) => {
                let known = by_address.entry(Arc::as_ptr(&catalog).addr());
                known
                    .or_insert_with(|| (Arc::downgrade(&catalog), next()))
                    .1
            }
            None => next(),
        };
        fingerprint(&(number, full_name))
    }
}

/// The object that identifies the catalog of `name`. It is the first of the schema, the catalog and
/// the list of catalogs that is not created anew for each look-up. Sessions that share this object
/// share what is learned.
fn catalog_of(name: &TableReference, session: &dyn Session) -> Option<Arc<Catalog>> {
    let list = session.catalog_list();
    let catalog = list.catalog(name.catalog()?)?;
    let schema = catalog.schema(name.schema()?)?;
    if !schema.table_exist(name.table()) {
        return None;
    }
    let holders: [Arc<Catalog>; 3] = [schema, catalog, list];
    holders
        .into_iter()
        .find(|holder| Arc::strong_count(holder) > 1)
}
