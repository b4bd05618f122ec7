use std::sync::Arc;

use arc_swap::ArcSwap;
use datafusion::datasource::TableProvider;

use super::Inbox;
use crate::config::Config;
use crate::snapshot::Snapshot;
use crate::tables::{Rereads, Table, Tables};

/// The state that queries and the background thread share.
pub(crate) struct Shared {
    pub config: Config,
    pub tables: Tables,
    pub snapshot: ArcSwap<Snapshot>,
    pub inbox: Arc<Inbox>,
    pub rereads: Rereads,
}

impl Shared {
    /// The table's provider, if it is still there and Warper may read it.
    pub fn readable_provider(&self, table: &Table) -> Option<Arc<dyn TableProvider>> {
        let provider = self.tables.readable_provider(table);
        provider
            .filter(|provider| self.config.sketches && self.rereads.known(provider) != Some(false))
    }
}
