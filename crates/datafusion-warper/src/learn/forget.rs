use std::sync::Arc;

use warper_core::TableId;

use super::Worker;
use crate::tables::Forgotten;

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
        self.watches.keys().any(|id| tables.covers(id)) || self.feedback.knows_any(tables)
    }

    pub(super) fn forget(&mut self, forgotten: &Forgotten) {
        let ids = self.watches.keys().filter(|id| forgotten.covers(id));
        let ids: Vec<_> = ids.cloned().collect();
        ids.iter().for_each(|id| self.forget_table(id));
        self.forget_feedback(forgotten);
        self.publish();
    }

    pub(super) fn forget_table(&mut self, id: &TableId) {
        self.forget_contents(id);
        self.watches.remove(id);
        self.draft.tables.remove(id);
        Arc::make_mut(&mut self.draft.keys).retain(|key| key.table != *id);
    }

    /// Forgets all that was learned from a table's rows.
    pub(super) fn forget_contents(&mut self, id: &TableId) {
        self.draft.observed.forget(id);
        self.forget_queries(id);
        if self.draft.sketches.table(id).is_some() {
            let mut sketches = (*self.draft.sketches).clone();
            sketches.retain(|table| table != id);
            self.use_sketches(sketches);
        }
    }
}
