//! Says which providers may be scanned twice, as a retry or a replacement plan does.
//!
//! A queue gives each row to one scan only, so a second plan would silently lose rows. Its provider
//! may even look like a table in memory, by draining the queue as it plans the scan. So a provider
//! is scanned again only if its type is known to allow that, or the app says so.

use std::sync::{Arc, Weak};

use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, TableProvider};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use foldhash::HashMap;
use parking_lot::RwLock;

/// Whether each provider may be scanned again, by its address. The weak reference keeps any other
/// provider from getting that address.
#[derive(Default)]
pub(crate) struct Rereads(RwLock<HashMap<usize, Declared>>);

type Declared = (Weak<dyn TableProvider>, bool);

impl Rereads {
    pub fn declare(&self, provider: &Arc<dyn TableProvider>, is_allowed: bool) {
        let mut known = self.0.write();
        if known.len() == known.capacity() {
            known.retain(|_, (weak, _)| weak.strong_count() > 0);
        }
        let entry = (Arc::downgrade(provider), is_allowed);
        known.insert(Arc::as_ptr(provider).addr(), entry);
    }

    /// Whether `provider` may be scanned again, if the app has said so or the file system has been
    /// checked.
    pub fn known(&self, provider: &Arc<dyn TableProvider>) -> Option<bool> {
        Some(self.0.read().get(&Arc::as_ptr(provider).addr())?.1)
    }

    /// Whether `provider` may be scanned again. `None` if only the app could tell.
    pub fn allows(&self, provider: &Arc<dyn TableProvider>) -> Option<bool> {
        if let Some(known) = self.known(provider) {
            return Some(known);
        }
        if let Some(files) = provider.downcast_ref() {
            // Remember the answer, so that the file system is not asked for each query.
            let is_allowed = !has_pipe(files);
            self.declare(provider, is_allowed);
            return Some(is_allowed);
        }
        let has_no_outside_source = provider.is::<MemTable>()
            || provider.is::<GenerateSeriesTable>()
            || provider.is::<CteWorkTable>()
            || provider.is::<EmptyTable>();
        has_no_outside_source.then_some(true)
    }
}

fn has_pipe(files: &ListingTable) -> bool {
    let urls = files.table_paths().iter();
    let local = urls.filter(|url| url.scheme() == "file");
    let mut kinds = local.filter_map(|url| url.get_url().to_file_path().ok()?.metadata().ok());
    kinds.any(|kind| !kind.is_file() && !kind.is_dir())
}
