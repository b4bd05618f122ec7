use std::sync::Arc;

use itertools::Itertools;
use warper_core::TableId;

use super::Worker;
use crate::tables::{Forgotten, Version};

impl Worker {
    /// Forgets the tables that the app has dropped. It must come before new tables are watched,
    /// since those may have the same names.
    pub(super) fn take_in_drops(&mut self) {
        for forgotten in self.shared.tables.take_forgotten() {
            self.forget(&forgotten);
            if self.shared.config.store.is_some() {
                self.persistence.erase_later(forgotten);
            }
        }
    }

    /// Whether memory or the newest stored snapshot has any of these tables.
    pub fn knows_any(&mut self, tables: &Forgotten) -> bool {
        self.load_now();
        self.known().any(|id| tables.covers(id)) || self.feedback.knows_any(tables)
    }

    fn known(&self) -> impl Iterator<Item = &TableId> {
        self.watches
            .keys()
            .chain(self.persistence.tables.keys())
            .unique()
    }

    pub(super) fn forget(&mut self, forgotten: &Forgotten) {
        let ids = self.known().filter(|id| forgotten.covers(id));
        let ids: Vec<_> = ids.cloned().collect();
        ids.iter().for_each(|id| self.forget_table(id));
        self.feedback.forget(forgotten, &mut self.draft);
        self.publish();
    }

    pub(super) fn forget_table(&mut self, id: &TableId) {
        self.forget_contents(id);
        self.unwatch(id);
    }

    /// Frees the samples of a table that the state store has. Its queries and counts take bounded
    /// memory, so they stay.
    pub(super) fn set_aside(&mut self, id: &TableId) {
        let changed = self.persistence.changed;
        self.vectors.forget(id, &mut self.draft);
        self.drop_sketch(id);
        // If the store has another version of the table, the counts in memory do not fit it, and
        // must go too.
        if let Some(watch) = self.watches.get(id)
            && watch.version.as_ref().map(Version::fingerprint).as_ref()
                != self.persistence.tables.get(id)
        {
            if watch.is_known_by_content() {
                self.feedback.forget_counts(id, &mut self.draft);
            }
            self.forget_contents(id);
        }
        self.unwatch(id);
        self.persistence.changed = changed;
    }

    /// Forgets all that was learned from a table's rows.
    pub(super) fn forget_contents(&mut self, id: &TableId) {
        self.draft.observed.forget(id);
        self.hybrid.forget(id, &mut self.draft);
        self.vectors.forget(id, &mut self.draft);
        Arc::make_mut(&mut self.draft.journal).forget(id);
        self.drop_sketch(id);
    }

    fn drop_sketch(&mut self, id: &TableId) {
        if self.draft.sketches.table(id).is_some() {
            let mut sketches = (*self.draft.sketches).clone();
            sketches.retain(|table| table != id);
            self.use_sketches(sketches);
        }
    }

    fn unwatch(&mut self, id: &TableId) {
        self.watches.remove(id);
        self.draft.tables.remove(id);
        Arc::make_mut(&mut self.draft.keys).retain(|key| key.table != *id);
    }
}
