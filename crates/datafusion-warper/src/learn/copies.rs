//! Recognises a copy of a stored table.
//!
//! Files get another path or modification time in every new container. A table that has the name
//! and all the bytes of a stored table is treated as that table, and takes over its id.

use std::sync::Arc;

use datafusion::execution::SessionState;
use warper_core::TableId;

use super::Worker;
use super::table_state::TableState;
use crate::tables::{BatchHashes, Content, Storage, Table, Version, plain_name};

/// Larger tables are not hashed. They are sketched from a part of their rows, which takes far less
/// time than hashing them.
const MAX_BYTES: f64 = (8u64 << 30) as f64;

impl Worker {
    /// Hashes the tables that have just been sketched, so that their copies can be recognised.
    pub(super) fn note_contents(&mut self) {
        if self.shared.config.store.is_none() {
            return;
        }
        let is_due = |(id, watch): &(&TableId, &TableState)| {
            !watch.is_hashed && watch.stale_share == 0.0 && self.draft.sketches.table(id).is_some()
        };
        let due = self
            .watches
            .iter()
            .filter(is_due)
            .filter_map(|(id, watch)| {
                if watch.is_dormant() {
                    return None;
                }
                Some((id.clone(), watch.live.clone()?, watch.version.clone()?))
            });
        for (id, (table, session), version) in Vec::from_iter(due) {
            // The second half of the read budget is kept for sketches, which matter more.
            if (self.reader.budget.iter()).any(|bytes| !bytes.lock().is_half_full()) {
                return;
            }
            let content = self.content(&table, &session, &version);
            if self.is_stopped() {
                return;
            }
            self.persistence.changed |= content.is_some();
            (self.watches.entry(id)).and_modify(|w| (w.content, w.is_hashed) = (content, true));
        }
    }

    /// `table` under the id of the stored table that it is a copy of. `None` if there is none.
    pub(super) fn recognise(
        &mut self,
        table: &Arc<Table>,
        session: &SessionState,
    ) -> Option<Arc<Table>> {
        let own = self.watches.get(&table.id);
        let stored = self.watches.iter().filter_map(|(id, watch)| {
            if watch.live.is_some() || plain_name(id) != table.name() {
                return None;
            }
            Some((id, watch.version.as_ref()?, watch.content?))
        });
        let mut stored: Vec<_> = stored.collect();
        if stored.is_empty() || own.is_some_and(|own| own.live.is_some()) {
            return None;
        }
        let version = self.version_now(table, session)?;
        let own = own.and_then(|own| own.version.as_ref());
        stored.retain(|(_, other, _)| other.has_sizes_of(&version));
        if stored.is_empty() || own.is_some_and(|own| own.fingerprint() == version.fingerprint()) {
            return None;
        }
        let content = self.content(table, session, &version)?;
        let same = stored.into_iter().filter(|stored| stored.2 == content);
        let id = same.min_by_key(|stored| *stored.0 != table.id)?.0.clone();
        let table = match id == table.id {
            true => Arc::clone(table),
            false => self.shared.tables.rename(table, &id)?,
        };
        self.watches.get_mut(&id)?.version = Some(version);
        Some(table)
    }

    /// Reads the table's current version. `None` unless the table is local files that Warper may
    /// read.
    fn version_now(&self, table: &Table, session: &SessionState) -> Option<Version> {
        if table.storage != Storage::LocalFiles || table.is_described() {
            return None;
        }
        let provider = self.shared.readable_provider(table)?;
        let mut hashes = BatchHashes::default();
        let read = Version::read(provider.as_ref(), session, &mut hashes);
        self.reader.runtime.block_on(read).ok()
    }

    /// Hashes the table's files. `None` unless they may be read, and are at `version` both before
    /// and after the hashing.
    fn content(&self, table: &Table, session: &SessionState, version: &Version) -> Option<Content> {
        let is_unchanged = || {
            let now = self.version_now(table, session);
            now.is_some_and(|now| now.fingerprint() == version.fingerprint())
        };
        let (bytes, mut budget) = (version.bytes(), self.reader.budget.iter());
        if bytes > MAX_BYTES || !is_unchanged() || !budget.all(|left| left.lock().try_spend(bytes))
        {
            return None;
        }
        let provider = self.shared.readable_provider(table)?;
        let read = Content::read(table, provider.downcast_ref()?, session, &self.reader);
        let content = self.reader.runtime.block_on(read).ok()?;
        is_unchanged().then_some(content)
    }
}
