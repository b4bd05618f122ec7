use std::sync::Arc;

use warper_core::TableId;

use super::Worker;
use super::persistence::Access;
use crate::state::{StateError, Stored, StoredTable};
use crate::tables::is_transient;

/// How often a save is tried while other writers keep taking the next snapshot number.
const SAVE_ATTEMPTS: usize = 8;

impl Worker {
    pub(super) fn load_if_due(&mut self) {
        if self.persistence.is_load_due(self.now) {
            self.load_now();
        }
    }

    pub(super) fn load_now(&mut self) {
        let loaded = self.load();
        self.persistence.note_load(self.now, loaded);
    }

    /// Takes in other processes' snapshots, and erases the tables that have been dropped.
    pub fn sync_now(&mut self) {
        self.load_now();
        self.erase_now();
    }

    /// Removes the tables that have been dropped or forgotten from every stored snapshot.
    pub fn erase(&mut self) -> Result<(), StateError> {
        self.take_in_drops();
        if !self.persistence.start_erasure(self.now) {
            return Ok(());
        }
        self.save()
    }

    fn erase_now(&mut self) {
        if let Err(error) = self.erase() {
            self.persistence.log(Access::Save, Err(error));
        }
    }

    pub(super) fn save_if_due(&mut self) {
        if self.persistence.is_erasure_due(self.now) {
            self.erase_now();
        }
        if self.persistence.take_due_save(self.now) {
            self.save_on_exit();
        }
    }

    pub fn save_on_exit(&mut self) {
        if self.shared.config.learning {
            let saved = self.save();
            self.persistence.log(Access::Save, saved);
        } else {
            self.erase_now();
        }
    }

    /// Merges the newest undamaged snapshot, if another process has written one.
    fn load(&mut self) -> Result<(), StateError> {
        let Some(store) = &self.shared.config.store else {
            return Ok(());
        };
        if let Some((mut stored, erased)) =
            self.persistence.read_newer(store, &self.reader.runtime)?
        {
            let changed = self.persistence.changed;
            erased.iter().for_each(|tables| self.forget(tables));
            self.persistence.adopt(&mut stored);
            let tables = stored.fingerprints();
            self.merge(stored);
            self.persistence.tables = tables;
            self.persistence.changed = changed;
        }
        Ok(())
    }

    /// Reads the newest undamaged snapshot, even if it has been merged before.
    fn read_again(&self) -> Result<Option<Stored>, StateError> {
        match &self.shared.config.store {
            Some(store) => Ok(self.reader.runtime.block_on(store.read_newest(0))?.1),
            None => Ok(None),
        }
    }

    /// Brings the `wanted` tables that were set aside back into memory.
    pub(super) fn take_back(&mut self, wanted: impl Fn(&TableId) -> bool) {
        if !(self.persistence.tables.keys())
            .any(|id| self.persistence.is_set_aside(id, &self.watches) && wanted(id))
        {
            return;
        }
        match self.read_again() {
            Ok(Some(mut stored)) => {
                stored.retain_tables(|id| {
                    self.persistence.is_set_aside(id, &self.watches) && wanted(id)
                });
                let changed = self.persistence.changed;
                let sketches = self.merge_tables(&mut stored);
                self.use_sketches(sketches);
                self.persistence.changed = changed;
            }
            Ok(None) => {}
            Err(error) => self.persistence.log(Access::Load, Err(error)),
        }
    }

    pub fn save(&mut self) -> Result<(), StateError> {
        self.take_in_drops();
        self.persistence.changed |= std::mem::take(&mut self.vectors.changed);
        if !self.persistence.changed {
            return Ok(());
        }
        let shared = Arc::clone(&self.shared);
        let Some(store) = &shared.config.store else {
            return Ok(());
        };
        for _ in 0..SAVE_ATTEMPTS {
            // What another writer added is merged first, so that no save loses it.
            self.load()?;
            let stored = self.stored()?;
            if self
                .persistence
                .write_next(stored, store, &self.reader.runtime)?
            {
                return Ok(());
            }
        }
        Err(store.busy())
    }

    /// The next snapshot to save: the state in memory, and the tables that were set aside in the
    /// store.
    fn stored(&self) -> Result<Stored, StateError> {
        let tables = self.watches.iter().filter_map(|(id, watch)| {
            Some(StoredTable {
                id: id.clone(),
                version: watch.version.clone()?,
                stale_share: watch.stale_share,
                // A stale sample may have rows that a copy of the current files never had. So no
                // copy may match it.
                content: if watch.stale_share == 0.0 {
                    watch.content
                } else {
                    None
                },
            })
        });
        let (number, observed) = (self.persistence.next_number(), self.draft.observed.iter());
        let mut stored = Stored {
            tables: tables.collect(),
            sketches: (*self.draft.sketches).clone(),
            model: self.hybrid.to_safetensors(),
            pool: self.hybrid.pool().clone(),
            observed: observed.map(|(key, count)| (*key, count.clone())).collect(),
            feedback: self.feedback.stored(),
            vectors: self.vectors.stored(),
            erasures: self.persistence.erasures_with_own(number),
        };
        if self.persistence.has_more_than(&stored, &self.watches)
            && let Some(earlier) = self.read_again()?
        {
            self.persistence
                .carry_over(earlier, &mut stored, &self.watches);
        }
        let versions = stored.fingerprints();
        stored.retain_tables(|id| versions.contains_key(id) && !is_transient(id));
        Ok(stored)
    }
}
