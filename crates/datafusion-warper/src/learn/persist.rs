use std::sync::Arc;
use std::time::{Duration, Instant};

use warper_core::TableId;
use warper_models::Hybrid;

use super::Worker;
use super::adapt::Learning;
use super::watch::Watch;
use crate::state::{StateError, Stored, StoredTable};

/// How often the store is checked for other processes' snapshots, and changes are saved.
const INTERVAL: Duration = Duration::from_secs(60);
/// Tries to save while other writers keep taking the next number.
const SAVE_ATTEMPTS: usize = 8;

#[derive(Default)]
pub(super) struct Persistence {
    /// Whether anything has been learned since the last save.
    pub changed: bool,
    /// The newest snapshot that has been merged, found damaged or written.
    newest: u64,
    loaded: Option<Instant>,
    saved: Option<Instant>,
    /// The last failure, so that one that lasts is logged once.
    failure: Option<String>,
}

impl Worker {
    pub(super) fn load_if_due(&mut self) {
        if self
            .persistence
            .loaded
            .is_none_or(|at| at.elapsed() >= INTERVAL)
        {
            let loaded = self.load();
            self.persistence.loaded = Some(Instant::now());
            self.log(loaded);
        }
    }

    pub(super) fn save_if_due(&mut self) {
        if self
            .persistence
            .saved
            .get_or_insert_with(Instant::now)
            .elapsed()
            >= INTERVAL
        {
            self.persistence.saved = None;
            self.save_on_exit();
        }
    }

    pub(super) fn save_on_exit(&mut self) {
        if self.shared.config.learning {
            let saved = self.save();
            self.log(saved);
        }
    }

    fn log(&mut self, outcome: Result<(), StateError>) {
        let failure = outcome.err().map(|error| error.to_string());
        if let Some(failure) = failure
            .as_ref()
            .filter(|_| failure != self.persistence.failure)
        {
            tracing::warn!("{failure}; queries go on without it");
        }
        self.persistence.failure = failure;
    }

    /// Merges the newest sound snapshot, if another process has written one.
    fn load(&mut self) -> Result<(), StateError> {
        let Some(store) = &self.shared.config.store else {
            return Ok(());
        };
        let read = store.read_newest(self.persistence.newest);
        let (newest, stored) = self.reader.runtime.block_on(read)?;
        self.persistence.newest = newest;
        if let Some(stored) = stored {
            let changed = self.persistence.changed;
            self.merge(stored);
            self.persistence.changed = changed;
        }
        Ok(())
    }

    pub fn save(&mut self) -> Result<(), StateError> {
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
            let (number, stored) = (self.persistence.newest + 1, self.stored());
            if self.reader.runtime.block_on(store.write(number, &stored))? {
                (self.persistence.newest, self.persistence.changed) = (number, false);
                return Ok(());
            }
        }
        Err(store.busy())
    }

    fn stored(&self) -> Stored {
        let tables = self.watches.iter().filter_map(|(id, watch)| {
            Some(StoredTable {
                id: id.clone(),
                version: watch.version.clone()?,
                stale_share: watch.stale_share,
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
        }
    }

    /// Takes from `stored` all that is about tables we do not know, or know at the same version.
    fn merge(&mut self, mut stored: Stored) {
        let mut taken = Vec::new();
        for table in stored.tables {
            let own = self
                .watches
                .get(&table.id)
                .filter(|watch| !watch.is_dormant());
            match own.map(|watch| watch.version.as_ref().map(|v| v.fingerprint())) {
                Some(version) if version != Some(table.version.fingerprint()) => continue,
                Some(_) => self
                    .watches
                    .get_mut(&table.id)
                    .into_iter()
                    .for_each(|w| w.stale_share = w.stale_share.max(table.stale_share)),
                None => {
                    self.draft.tables.remove(&table.id);
                    self.draft.observed.forget(&table.id);
                    self.watches.insert(
                        table.id.clone(),
                        Watch::stored(table.version, table.stale_share),
                    );
                }
            }
            taken.push(table.id);
        }
        for (key, count) in stored.observed {
            if count.1.iter().all(|table| taken.contains(table)) {
                self.draft.observed.insert(key, count);
            }
        }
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
        match model {
            Ok(model)
                if stored.pool.records().len() > self.learning.adapter.pool().records().len() =>
            {
                self.draft.sketches = Arc::new(sketches);
                let model = model.on(Arc::clone(&self.draft.sketches) as _);
                self.draft.model = Some(Arc::new(model.clone()));
                self.learning = Learning::resume(model, stored.pool, &self.shared.config);
            }
            _ => self.use_sketches(sketches),
        }
    }
}
