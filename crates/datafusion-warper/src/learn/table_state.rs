//! What the background thread knows of each table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::SessionState;
use warper_core::TableId;

use crate::state::StoredTable;
use crate::tables::{BatchHashes, Content, ReadFailure, Storage, Table, Version, plain_name};

pub(super) type Watches = BTreeMap<TableId, TableState>;

/// What the background thread knows of one table.
#[derive(Default)]
pub(super) struct TableState {
    /// `None` for a table that is known only from stored state.
    pub live: Option<(Arc<Table>, Arc<SessionState>)>,
    pub version: Option<Version>,
    /// The fraction of the table that has changed since it was sketched.
    pub stale_share: f64,
    /// Whether Warper could read the table at the last poll.
    pub is_readable: bool,
    /// The hash of the table's bytes at `version`, if it is known. `is_hashed` says whether Warper
    /// has tried to compute it.
    pub content: Option<Content>,
    pub is_hashed: bool,
    pub hashes: BatchHashes,
    pub polled: Option<Instant>,
    pub failure: Option<(Instant, ReadFailure)>,
}

impl TableState {
    pub fn stored(table: &StoredTable) -> Self {
        Self {
            version: Some(table.version.clone()),
            stale_share: table.stale_share,
            content: table.content,
            is_hashed: table.content.is_some(),
            ..Self::default()
        }
    }

    pub fn is_dormant(&self) -> bool {
        self.live
            .as_ref()
            .is_none_or(|(table, _)| table.is_dropped())
    }

    /// Whether a later provider could be known to have the same rows.
    pub fn has_identity(&self) -> bool {
        self.live.as_ref().is_some_and(|(table, _)| {
            matches!(table.storage, Storage::LocalFiles | Storage::RemoteFiles)
                || table.is_described()
        })
    }

    pub fn is_known_by_content(&self) -> bool {
        (self.live.as_ref()).is_some_and(|(table, _)| table.is_known_by_content())
    }

    pub fn fail(
        &mut self,
        table: &TableId,
        error: &(dyn std::error::Error + 'static),
        now: Instant,
    ) {
        let cause = ReadFailure::of(error);
        if self.failure.is_none() {
            tracing::warn!(table = plain_name(table), %cause, "Warper cannot read a table");
        }
        self.failure = Some((now, cause));
    }
}
