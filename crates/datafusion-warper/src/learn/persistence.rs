//! What this process knows of the state store: its newest snapshot, and what must be erased from it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use warper_core::TableId;
use warper_vector::VectorColumn;

use super::table_state::Watches;
use crate::state::{Erasure, StateError, StateStore, Stored, StoredTable};
use crate::tables::Forgotten;

/// How often the store is checked for other processes' snapshots, and changes are saved.
const INTERVAL: Duration = Duration::from_secs(60);
/// A process that misses more erasures than this between two loads can bring tables back.
const MAX_ERASURES: usize = 4096;
/// A snapshot is read whole, so its size is bounded. Past either bound, it loses the remaining
/// tables that were set aside.
const MAX_STORED_TABLES: usize = 4096;
const MAX_STORED_SKETCH_BYTES: usize = 2 << 30;

#[derive(Default)]
pub(super) struct Persistence {
    /// Whether anything has been learned since the last save.
    pub changed: bool,
    /// The number of the newest snapshot that has been merged, found damaged or written.
    newest: u64,
    loaded: Option<Instant>,
    saved: Option<Instant>,
    /// The last failure of each [`Access`], so that a lasting failure is logged only once.
    failures: [Option<String>; 2],
    /// The tables in the newest snapshot, with the fingerprints of their versions. Tables that wait
    /// to be erased are left out.
    pub tables: BTreeMap<TableId, u64>,
    /// The columns that have a vector model in the newest snapshot.
    columns: Vec<VectorColumn>,
    /// The erasures in the newest snapshot, oldest first.
    erasures: Vec<Erasure>,
    /// The tables that have been forgotten in memory, and may still be in the store.
    to_erase: Vec<Forgotten>,
    /// When a save was last started in order to erase tables.
    erased: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(super) enum Access {
    Load,
    Save,
}

impl Persistence {
    pub fn erase_later(&mut self, tables: Forgotten) {
        self.tables.retain(|id, _| !tables.covers(id));
        tables.add_to(&mut self.to_erase);
        self.changed = true;
    }

    pub fn erasures_with_own(&self, snapshot: u64) -> Vec<Erasure> {
        let own = self.to_erase.iter().cloned();
        let mut erasures = self.erasures.clone();
        erasures.extend(own.map(|tables| Erasure { snapshot, tables }));
        erasures.split_off(erasures.len().saturating_sub(MAX_ERASURES))
    }

    pub fn is_load_due(&self, now: Instant) -> bool {
        self.loaded.is_none_or(|at| now - at >= INTERVAL)
    }

    pub fn note_load(&mut self, now: Instant, outcome: Result<(), StateError>) {
        self.loaded = Some(now);
        self.log(Access::Load, outcome);
    }

    /// An app may drop a table at every request, and each erasure writes a whole snapshot. So erasures
    /// in the background are as rare as saves.
    pub fn is_erasure_due(&self, now: Instant) -> bool {
        self.erased.is_none_or(|at| now - at >= INTERVAL)
    }

    /// Says whether any table waits to be erased. If so, the erasure counts as started `now`.
    pub fn start_erasure(&mut self, now: Instant) -> bool {
        if self.to_erase.is_empty() {
            return false;
        }
        self.erased = Some(now);
        true
    }

    /// Says whether it is time to save. If so, the wait for the next save starts again.
    pub fn take_due_save(&mut self, now: Instant) -> bool {
        let is_due = now - *self.saved.get_or_insert(now) >= INTERVAL;
        if is_due {
            self.saved = None;
        }
        is_due
    }

    pub fn next_number(&self) -> u64 {
        self.newest + 1
    }

    /// Reads the newest undamaged snapshot, if another process has written one. Also returns the
    /// tables that have been erased since the last snapshot that this process knew.
    pub fn read_newer(
        &mut self,
        store: &StateStore,
        runtime: &Runtime,
    ) -> Result<Option<(Stored, Vec<Forgotten>)>, StateError> {
        let (newest, stored) = runtime.block_on(store.read_newest(self.newest))?;
        let known = std::mem::replace(&mut self.newest, newest);
        let Some(stored) = stored else {
            return Ok(None);
        };
        let new = stored
            .erasures
            .iter()
            .filter(|erasure| erasure.snapshot > known);
        let erased = new.map(|erasure| erasure.tables.clone()).collect();
        Ok(Some((stored, erased)))
    }

    /// Notes the erasures and the vector models of a snapshot that was read. It also removes from
    /// `stored` the tables that this process has yet to erase.
    pub fn adopt(&mut self, stored: &mut Stored) {
        self.erasures = std::mem::take(&mut stored.erasures);
        let stays = |id: &TableId| !self.to_erase.iter().any(|gone| gone.covers(id));
        stored.retain_tables(stays);
        stored.feedback.retain(stays);
        self.columns = stored.columns();
    }

    /// Whether the store has tables or vector models that `next` lacks, because memory had no room for them.
    pub fn has_more_than(&self, next: &Stored, watches: &Watches) -> bool {
        let held = next.columns();
        self.tables.keys().any(|id| self.is_set_aside(id, watches))
            || self.columns.iter().any(|column| !held.contains(column))
    }

    pub fn log(&mut self, access: Access, outcome: Result<(), StateError>) {
        let failure = outcome.err().map(|error| error.to_string());
        let failures = &mut self.failures;
        if let (Some(message), false) = (&failure, failures.contains(&failure)) {
            tracing::warn!("{message}; queries go on without it");
        }
        failures[access as usize] = failure;
    }

    /// Whether a table has left memory to make room, and is now only in the store.
    pub fn is_set_aside(&self, id: &TableId, watches: &Watches) -> bool {
        self.tables.contains_key(id) && !watches.contains_key(id)
    }

    /// Writes `stored` as the next snapshot. Returns false if another writer got ahead.
    pub fn write_next(
        &mut self,
        stored: Stored,
        store: &StateStore,
        runtime: &Runtime,
    ) -> Result<bool, StateError> {
        let number = self.next_number();
        if !runtime.block_on(store.write(number, &stored))? {
            return Ok(false);
        }
        // The number may have been free only because another writer's erasure had deleted its
        // snapshot.
        let (_, newer) = runtime.block_on(store.read_newest(number))?;
        if newer.is_some_and(|newer| newer.erasures != stored.erasures) {
            return Ok(false);
        }
        (self.tables, self.columns) = (stored.fingerprints(), stored.columns());
        (self.newest, self.erasures) = (number, stored.erasures);
        // Every writer deletes the snapshots from before the last erasure, since the writer that
        // erased may have been killed before it could.
        if let Some(last) = self.erasures.last() {
            runtime.block_on(store.erase_before(last.snapshot))?;
        }
        self.changed = false;
        self.to_erase.clear();
        Ok(true)
    }

    /// Copies from `earlier` into `next` the tables and vector models for which memory had no room.
    /// Their queries and counts have stayed in memory, so `next` has those already.
    pub fn carry_over(&self, mut earlier: Stored, next: &mut Stored, watches: &Watches) {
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
            .filter(|table| self.is_set_aside(&table.id, watches))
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
            self.tables.contains_key(&of.table)
                && now.get(&of.table) == before.get(&of.table)
                && !columns.contains(of)
        });
        next.vectors.extend(vectors);
    }
}
