use std::sync::Arc;
use std::time::{Duration, Instant};

use warper_core::TableId;
use warper_models::Hybrid;

use super::Worker;
use super::adapt::Learning;
use super::watch::TableState;
use crate::state::{Erasure, StateError, StateStore, Stored, StoredTable};
use crate::tables::{Forgotten, plain_name};

/// How often the store is checked for other processes' snapshots, and changes are saved.
const INTERVAL: Duration = Duration::from_secs(60);
/// Tries to save while other writers keep taking the next number.
const SAVE_ATTEMPTS: usize = 8;
/// A process that misses more erasures than this between two loads can bring tables back.
const MAX_ERASURES: usize = 4096;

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
    /// The erasures in the newest snapshot, oldest first.
    erasures: Vec<Erasure>,
    /// The tables that have left memory, and may still be in the store.
    to_erase: Vec<Forgotten>,
    /// When a save was last started for their sake.
    erased: Option<Instant>,
}

impl Persistence {
    pub fn erase_later(&mut self, tables: Forgotten) {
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
            (stored.tables).retain(|table| !own.iter().any(|gone| gone.covers(&table.id)));
            (stored.feedback).retain(|id| !own.iter().any(|gone| gone.covers(id)));
            self.merge(stored);
            self.persistence.changed = changed;
        }
        Ok(())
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
        let stored = self.stored(number);
        if !runtime.block_on(store.write(number, &stored))? {
            return Ok(false);
        }
        // The number may have been free only because an erasure had deleted it.
        let (_, newer) = runtime.block_on(store.read_newest(number))?;
        if newer.is_some_and(|newer| newer.erasures != stored.erasures) {
            return Ok(false);
        }
        (self.persistence.newest, self.persistence.erasures) = (number, stored.erasures);
        // Every writer does this, since the one that erased may have been killed before it could.
        if let Some(last) = self.persistence.erasures.last() {
            runtime.block_on(store.erase_before(last.snapshot))?;
        }
        Ok(true)
    }

    fn stored(&self, number: u64) -> Stored {
        let tables = self.watches.iter().filter_map(|(id, watch)| {
            Some(StoredTable {
                id: id.clone(),
                version: watch.version.clone()?,
                stale_share: watch.stale_share,
                // A stale sample may have rows that a copy never had.
                content: watch.content.filter(|_| watch.stale_share == 0.0),
            })
        });
        let has_version = |id: &TableId| self.watches.get(id).is_some_and(|w| w.version.is_some());
        let observed = self.draft.observed.iter();
        let observed = observed.filter(|(_, (_, tables))| tables.iter().all(has_version));
        let adapter = &self.learning.adapter;
        Stored {
            tables: tables.collect(),
            sketches: (*self.draft.sketches).clone(),
            model: adapter.model().inner().to_safetensors(),
            pool: adapter.pool().clone(),
            observed: observed.map(|(key, count)| (*key, count.clone())).collect(),
            feedback: self.feedback.learner.clone(),
            vectors: self.vectors.stored(has_version),
            erasures: self.persistence.erasures_with_own(number),
        }
    }

    /// Takes from `stored` all that is about tables we do not know, or know to be the same.
    fn merge(&mut self, mut stored: Stored) {
        self.feedback.merge(stored.feedback, self.now);
        let mut taken = Vec::new();
        for table in stored.tables {
            let own = self
                .watches
                .get(&table.id)
                .filter(|watch| !watch.is_dormant());
            let is_same = |own: &TableState| {
                own.version.as_ref().map(|v| v.fingerprint()) == Some(table.version.fingerprint())
                    || own.content.is_some() && own.content == table.content
            };
            match own.map(is_same) {
                Some(false) => {
                    tracing::info!(
                        table = plain_name(&table.id),
                        "another process saved the state of other data, which is not used"
                    );
                    continue;
                }
                Some(true) => self
                    .watches
                    .get_mut(&table.id)
                    .into_iter()
                    .for_each(|w| w.stale_share = w.stale_share.max(table.stale_share)),
                None => {
                    if !self.watches.get(&table.id).is_some_and(is_same) {
                        self.vectors.forget(&table.id, &mut self.draft);
                    }
                    self.draft.tables.remove(&table.id);
                    self.draft.observed.forget(&table.id);
                    self.watches
                        .insert(table.id.clone(), TableState::stored(&table));
                }
            }
            taken.push(table.id);
        }
        for (key, count) in stored.observed {
            if count.1.iter().all(|table| taken.contains(table)) {
                self.draft.observed.insert(key, count);
            }
        }
        (stored.vectors).retain(|column| taken.contains(&column.model.column().table));
        (self.vectors).merge(stored.vectors, &self.shared.config, &mut self.draft);
        stored.sketches.retain(|table| taken.contains(table));
        Arc::make_mut(&mut self.draft.keys).merge(stored.sketches.domains());
        let sketches = self.draft.sketches.overlaid_with(&stored.sketches);

        // Two models cannot be merged, so the one that has seen more queries is kept.
        stored.pool.retain(|record| {
            record
                .query
                .relations
                .iter()
                .all(|r| taken.contains(&r.table))
        });
        let model = Hybrid::from_safetensors(Arc::new(sketches.clone()), &stored.model);
        let own = self.learning.adapter.pool().records().len();
        let only_reads = !self.shared.config.learning;
        match model {
            Ok(model) if only_reads || stored.pool.records().len() > own => {
                self.draft.sketches = Arc::new(sketches);
                let model = model.on(Arc::clone(&self.draft.sketches) as _);
                self.learning = Learning::resume(model, stored.pool, &self.shared.config);
                self.draft.model = Some(self.learning.adapter.model());
            }
            _ => self.use_sketches(sketches),
        }
    }
}
