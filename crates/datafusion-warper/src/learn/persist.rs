use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use warper_core::TableId;
use warper_vector::VectorColumn;

use super::Worker;
use crate::state::{Erasure, StateError, StateStore, Stored, StoredTable};
use crate::tables::{Forgotten, is_transient};

/// How often the store is checked for other processes' snapshots, and changes are saved.
const INTERVAL: Duration = Duration::from_secs(60);
/// Tries to save while other writers keep taking the next number.
const SAVE_ATTEMPTS: usize = 8;
/// A process that misses more erasures than this between two loads can bring tables back.
const MAX_ERASURES: usize = 4096;
/// A snapshot is read whole, so past either bound it takes no more of the tables that were set aside.
const MAX_STORED_TABLES: usize = 4096;
const MAX_STORED_SKETCH_BYTES: usize = 2 << 30;

#[derive(Default)]
pub(super) struct Persistence {
    /// Whether anything has been learned since the last save.
    pub changed: bool,
    /// The newest snapshot that has been merged, found damaged or written.
    newest: u64,
    loaded: Option<Instant>,
    saved: Option<Instant>,
    /// The last failure of each [`Access`], so that one that lasts is logged once.
    failures: [Option<String>; 2],
    /// The tables in it with the fingerprints of their versions, but for those that are to be erased.
    pub tables: BTreeMap<TableId, u64>,
    /// The columns that have a vector model in it.
    columns: Vec<VectorColumn>,
    /// The erasures in the newest snapshot, oldest first.
    erasures: Vec<Erasure>,
    /// The tables that have left memory, and may still be in the store.
    to_erase: Vec<Forgotten>,
    /// When a save was last started for their sake.
    erased: Option<Instant>,
}

impl Persistence {
    pub fn erase_later(&mut self, tables: Forgotten) {
        self.tables.retain(|id, _| !tables.covers(id));
        tables.add_to(&mut self.to_erase);
        self.changed = true;
    }

    fn erasures_with_own(&self, snapshot: u64) -> Vec<Erasure> {
        let own = self.to_erase.iter().cloned();
        let mut erasures = self.erasures.clone();
        erasures.extend(own.map(|tables| Erasure { snapshot, tables }));
        erasures.split_off(erasures.len().saturating_sub(MAX_ERASURES))
    }
}

#[derive(Clone, Copy)]
enum Access {
    Load,
    Save,
}

impl Worker {
    pub(super) fn load_if_due(&mut self) {
        let loaded = self.persistence.loaded;
        if loaded.is_none_or(|at| self.now - at >= INTERVAL) {
            self.load_now();
        }
    }

    pub(super) fn load_now(&mut self) {
        let loaded = self.load();
        self.persistence.loaded = Some(self.now);
        self.log(Access::Load, loaded);
    }

    /// Takes in other processes' snapshots, and erases the tables that have been dropped.
    pub fn sync_now(&mut self) {
        self.load_now();
        self.erase_now();
    }

    /// Removes the tables that have been dropped or forgotten from every stored snapshot.
    pub fn erase(&mut self) -> Result<(), StateError> {
        self.take_in_drops();
        if self.persistence.to_erase.is_empty() {
            return Ok(());
        }
        self.persistence.erased = Some(self.now);
        self.save()
    }

    fn erase_now(&mut self) {
        if let Err(error) = self.erase() {
            self.log(Access::Save, Err(error));
        }
    }

    pub(super) fn save_if_due(&mut self) {
        // An app may drop a table at every request, and each erasure writes a whole snapshot.
        if (self.persistence.erased).is_none_or(|at| self.now - at >= INTERVAL) {
            self.erase_now();
        }
        if self.now - *self.persistence.saved.get_or_insert(self.now) >= INTERVAL {
            self.persistence.saved = None;
            self.save_on_exit();
        }
    }

    pub fn save_on_exit(&mut self) {
        if self.shared.config.learning {
            let saved = self.save();
            self.log(Access::Save, saved);
        } else {
            self.erase_now();
        }
    }

    fn log(&mut self, access: Access, outcome: Result<(), StateError>) {
        let failure = outcome.err().map(|error| error.to_string());
        let failures = &mut self.persistence.failures;
        if let (Some(message), false) = (&failure, failures.contains(&failure)) {
            tracing::warn!("{message}; queries go on without it");
        }
        failures[access as usize] = failure;
    }

    /// Merges the newest sound snapshot, if another process has written one.
    fn load(&mut self) -> Result<(), StateError> {
        let Some(store) = &self.shared.config.store else {
            return Ok(());
        };
        let read = store.read_newest(self.persistence.newest);
        let (newest, stored) = self.reader.runtime.block_on(read)?;
        let known = std::mem::replace(&mut self.persistence.newest, newest);
        if let Some(mut stored) = stored {
            let changed = self.persistence.changed;
            for erasure in stored.erasures.iter().filter(|e| e.snapshot > known) {
                self.forget(&erasure.tables);
            }
            self.persistence.erasures = std::mem::take(&mut stored.erasures);
            let own = &self.persistence.to_erase;
            stored.retain_tables(|id| !own.iter().any(|gone| gone.covers(id)));
            (stored.feedback).retain(|id| !own.iter().any(|gone| gone.covers(id)));
            let tables = stored.fingerprints();
            self.persistence.columns = stored.columns();
            self.merge(stored);
            self.persistence.tables = tables;
            self.persistence.changed = changed;
        }
        Ok(())
    }

    /// Whether a table has left memory to make room, and is now only in the store.
    fn is_set_aside(&self, id: &TableId) -> bool {
        self.persistence.tables.contains_key(id) && !self.watches.contains_key(id)
    }

    /// The newest sound snapshot, even if it has been merged before.
    fn read_again(&self) -> Result<Option<Stored>, StateError> {
        match &self.shared.config.store {
            Some(store) => Ok(self.reader.runtime.block_on(store.read_newest(0))?.1),
            None => Ok(None),
        }
    }

    /// Brings the `wanted` tables that were set aside back into memory.
    pub(super) fn take_back(&mut self, wanted: impl Fn(&TableId) -> bool) {
        if !(self.persistence.tables.keys()).any(|id| self.is_set_aside(id) && wanted(id)) {
            return;
        }
        match self.read_again() {
            Ok(Some(mut stored)) => {
                stored.retain_tables(|id| self.is_set_aside(id) && wanted(id));
                let changed = self.persistence.changed;
                let sketches = self.merge_tables(&mut stored);
                self.use_sketches(sketches);
                self.persistence.changed = changed;
            }
            Ok(None) => {}
            Err(error) => self.log(Access::Load, Err(error)),
        }
    }

    pub fn save(&mut self) -> Result<(), StateError> {
        self.take_in_drops();
        self.persistence.changed |= std::mem::take(&mut self.vectors.changed);
        let shared = Arc::clone(&self.shared);
        let Some(store) = shared
            .config
            .store
            .as_ref()
            .filter(|_| self.persistence.changed)
        else {
            return Ok(());
        };
        for _ in 0..SAVE_ATTEMPTS {
            // What another writer added is merged first, so that no save loses it.
            self.load()?;
            if self.write_next(store)? {
                self.persistence.changed = false;
                self.persistence.to_erase.clear();
                return Ok(());
            }
        }
        Err(store.busy())
    }

    /// False if another writer got ahead.
    fn write_next(&mut self, store: &StateStore) -> Result<bool, StateError> {
        let (runtime, number) = (&self.reader.runtime, self.persistence.newest + 1);
        let stored = self.stored(number)?;
        if !runtime.block_on(store.write(number, &stored))? {
            return Ok(false);
        }
        // The number may have been free only because an erasure had deleted it.
        let (_, newer) = runtime.block_on(store.read_newest(number))?;
        if newer.is_some_and(|newer| newer.erasures != stored.erasures) {
            return Ok(false);
        }
        (self.persistence.tables, self.persistence.columns) =
            (stored.fingerprints(), stored.columns());
        (self.persistence.newest, self.persistence.erasures) = (number, stored.erasures);
        // Every writer does this, since the one that erased may have been killed before it could.
        if let Some(last) = self.persistence.erasures.last() {
            runtime.block_on(store.erase_before(last.snapshot))?;
        }
        Ok(true)
    }

    /// The next snapshot: what is in memory, and what was set aside.
    fn stored(&self, number: u64) -> Result<Stored, StateError> {
        let tables = self.watches.iter().filter_map(|(id, watch)| {
            Some(StoredTable {
                id: id.clone(),
                version: watch.version.clone()?,
                stale_share: watch.stale_share,
                // A stale sample may have rows that a copy never had.
                content: watch.content.filter(|_| watch.stale_share == 0.0),
            })
        });
        let (adapter, observed) = (&self.learning.adapter, self.draft.observed.iter());
        let mut stored = Stored {
            tables: tables.collect(),
            sketches: (*self.draft.sketches).clone(),
            model: adapter.model().inner().to_safetensors(),
            pool: adapter.pool().clone(),
            observed: observed.map(|(key, count)| (*key, count.clone())).collect(),
            feedback: self.feedback.learner.counts_of(|id| !is_transient(id)),
            vectors: self.vectors.stored(|_| true),
            erasures: self.persistence.erasures_with_own(number),
        };
        let Persistence {
            tables, columns, ..
        } = &self.persistence;
        let held = stored.columns();
        if (tables.keys().any(|id| self.is_set_aside(id))
            || columns.iter().any(|of| !held.contains(of)))
            && let Some(earlier) = self.read_again()?
        {
            self.carry_over(earlier, &mut stored);
        }
        let versions = stored.fingerprints();
        stored.retain_tables(|id| versions.contains_key(id) && !is_transient(id));
        Ok(stored)
    }

    /// Adds the tables and vector models for which memory had no room. Their queries and counts
    /// have stayed there.
    fn carry_over(&self, mut earlier: Stored, next: &mut Stored) {
        let bytes = |of: &Stored, table: &StoredTable| {
            of.sketches
                .table(&table.id)
                .map_or(0, |sketch| sketch.bytes())
        };
        let mut held: usize = next.tables.iter().map(|table| bytes(next, table)).sum();
        let mut carried = BTreeSet::new();
        for table in earlier
            .tables
            .iter()
            .filter(|table| self.is_set_aside(&table.id))
        {
            held += bytes(&earlier, table);
            if held > MAX_STORED_SKETCH_BYTES
                || next.tables.len() + carried.len() >= MAX_STORED_TABLES
            {
                tracing::warn!("the state is full, and loses tables that are not in use");
                break;
            }
            carried.insert(table.id.clone());
        }
        let (before, mut vectors) = (earlier.fingerprints(), std::mem::take(&mut earlier.vectors));
        earlier.retain_tables(|id| carried.contains(id));
        next.tables.extend(earlier.tables);
        next.sketches = next.sketches.overlaid_with(&earlier.sketches);

        let (now, columns) = (next.fingerprints(), next.columns());
        vectors.retain(|column| {
            let of = column.model.column();
            self.persistence.tables.contains_key(&of.table)
                && now.get(&of.table) == before.get(&of.table)
                && !columns.contains(of)
        });
        next.vectors.extend(vectors);
    }
}
