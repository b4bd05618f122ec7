use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use warper_core::TableId;
use warper_scan::{BatchSource, KeyDomains, SketchOptions, Sources};

use super::Worker;
use super::due::{RETRY, is_stale};
use super::table_state::TableState;
use crate::error::WarperError;
use crate::tables::{
    Reader, Storage, Table, TableSource, TableUse, UNKNOWN_SHARE, Version, is_transient, plain_name,
};

/// How often a table is checked for changes. Listing a remote store may be metered.
const LOCAL_POLL: Duration = Duration::from_secs(1);
const REMOTE_POLL: Duration = Duration::from_secs(60);

/// Tables of this many stored bytes in all are sketched in about the time that a join waits.
const QUICK_BYTES: f64 = 24e6;
/// The most join keys of a table that get bins, since every key takes a part of the sample. Later
/// keys are estimated from distinct counts.
const MAX_KEYS_PER_TABLE: usize = 12;
/// The most dormant tables that stay in memory. A table is dormant if no session has it, but it may
/// be registered again.
const MAX_DORMANT: usize = 256;

impl Worker {
    pub(super) fn watch_new(
        &mut self,
        tables: BTreeMap<TableId, (Arc<Table>, Arc<SessionState>)>,
        keys: &KeyDomains,
    ) {
        // Match by name, since a copy of a stored table has another id.
        let is_wanted = |id: &TableId| {
            let mut new = tables.values().filter(|(table, _)| !table.is_retired());
            new.any(|(table, _)| table.name() == plain_name(id))
        };
        self.take_back(is_wanted);
        for (table, session) in tables.into_values() {
            if table.is_retired() {
                continue;
            }
            let table = self.recognise(&table, &session).unwrap_or(table);
            let id = table.id.clone();
            let is_namesake = |(other, watch): (&TableId, &TableState)| {
                watch.live.is_none() && plain_name(other) == plain_name(&id)
            };
            if !self.watches.contains_key(&id) && self.watches.iter().any(is_namesake) {
                tracing::warn!(
                    table = plain_name(&id),
                    "the stored state is of another table of this name; it is kept, and not used"
                );
            }
            self.watches.entry(id).or_default().live = Some((table, session));
        }
        if !self.draft.keys.covers(keys) {
            let mut keys = keys.clone();
            let known = &self.draft.keys;
            keys.retain(|key| {
                let own = known.keys_of(&key.table).collect::<Vec<_>>();
                self.watches.contains_key(&key.table)
                    && (own.len() < MAX_KEYS_PER_TABLE || own.contains(&key))
            });
            Arc::make_mut(&mut self.draft.keys).merge(&keys);
        }
    }

    /// Checks the versions of the tables that are new, reported as changed, or due for a poll. With
    /// `all`, it checks every table.
    pub(super) fn poll_versions(&mut self, all: bool) {
        let due = self.watches.values().filter_map(|watch| {
            let (table, _) = watch.live.as_ref()?;
            // The app's description of a table stays valid after its provider has gone.
            if watch.is_dormant() && (!table.is_described() || table.is_retired()) {
                return None;
            }
            let remote = table.storage == Storage::RemoteFiles && !table.is_described();
            let interval = if remote { REMOTE_POLL } else { LOCAL_POLL };
            let due = all || watch.polled.is_none_or(|at| self.now - at >= interval);
            if due || !self.draft.is_current(&TableUse::new(table)) {
                self.shared.tables.ask_again(table);
                return Some(TableUse::new(table));
            }
            None
        });
        due.collect::<Vec<_>>()
            .into_iter()
            .for_each(|now| self.poll(now));
    }

    fn poll(&mut self, mut now: TableUse) {
        let id = now.table.id.clone();
        let (is_new, reported) = (!self.draft.knows(&now), !self.draft.is_current(&now));
        let may_read = self.shared.config.sketches;
        // Listing files does not count as reading them, so it is allowed even without sketches.
        let is_files = matches!(
            now.table.storage,
            Storage::LocalFiles | Storage::RemoteFiles
        );
        let provider = if may_read || is_files {
            self.shared.tables.readable_provider(&now.table)
        } else {
            None
        };
        let info = now.table.info();
        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        watch.polled = Some(self.now);
        let version = match (&info, &provider, &watch.live) {
            (Some(info), ..) => {
                let columns = now.table.schema.fields().len();
                Some(Ok(Version::described(
                    info,
                    columns,
                    watch.version.as_ref(),
                )))
            }
            (_, Some(provider), Some((_, session))) => {
                let read = Version::read(provider.as_ref(), session, &mut watch.hashes);
                Some(self.reader.runtime.block_on(read))
            }
            _ => None,
        };
        let version = version.and_then(|read| read.map_err(|e| watch.fail(&id, &e, self.now)).ok());

        watch.is_readable = may_read
            && version.is_some()
            && (provider.is_some() || watch.is_readable && now.table.is_dropped());

        let tells_changes = now.table.storage != Storage::Unknown || info.is_some();
        let measured = (watch.version.as_ref().zip(version.as_ref()))
            .filter(|(old, new)| old.fingerprint() != new.fingerprint())
            .and_then(
                |(old, new)| match info.as_ref().and_then(|i| old.changed_by_commits(i)) {
                    Some(share) => (share > 0.0).then_some(share),
                    None => Some(new.changed_since(old)),
                },
            );
        let changed = match (&watch.version, &version) {
            _ if measured.is_some() => measured,
            (Some(_), Some(_)) if tells_changes => None,
            (Some(_), None) => Some(1.0),
            _ => reported.then_some(1.0),
        };
        if changed.is_some() {
            (watch.content, watch.is_hashed) = (None, false);
        }
        let had_version = std::mem::replace(&mut watch.version, version).is_some();
        match changed {
            Some(_) if is_new => {
                if had_version && !self.draft.tables.contains_key(&id) {
                    tracing::warn!(
                        table = plain_name(&id),
                        "the stored state is of other data, so Warper learns the table anew"
                    );
                }
                self.forget_contents(&id);
                if now.table.is_known_by_content() {
                    self.feedback.forget_counts(&id, &mut self.draft);
                }
            }
            Some(share) => {
                if !reported {
                    // Queries that are running may have read either version.
                    now.table.note_change();
                    now.changes += 1;
                }
                watch.stale_share += share;
                if watch.version.is_some() {
                    watch.failure = None;
                }
                self.draft.observed.forget(&id);
                // A sketch that cannot be made again would stay wrong for ever.
                let is_lost = !may_read && is_stale(watch.stale_share, false);
                if is_lost && self.draft.sketches.table(&id).is_some() {
                    self.forget_contents(&id);
                }
                self.note_data_change(&id, share);
            }
            None => {}
        }
        if let Some(share) = measured.or((changed.is_some() && !is_new).then_some(UNKNOWN_SHARE)) {
            self.feedback.data_changed(&id, share);
        }
        if info.is_some_and(|info| info.claims_counts) {
            self.persistence.changed |=
                self.feedback
                    .claim_counts(&now.table, &self.watches, &mut self.draft);
        }
        self.draft.tables.insert(id, now);
    }

    /// The tables that Warper may read now.
    pub(super) fn sources(&self) -> Sources {
        let sources = self.watches.iter().filter_map(|(id, watch)| {
            let (table, session) = watch.live.as_ref()?;
            let resting = watch
                .failure
                .as_ref()
                .is_some_and(|(at, _)| self.now - *at < RETRY);
            let source = TableSource {
                stored_bytes: watch.version.as_ref()?.bytes(),
                storage: table.storage,
                provider: self.shared.readable_provider(table)?,
                session: Arc::clone(session),
                reader: self.reader.clone(),
            };
            (!resting || self.reader.budget.is_none())
                .then(|| (id.clone(), Arc::new(source) as Arc<dyn BatchSource>))
        });
        sources.collect()
    }

    /// Sketching takes no more memory than the tightest of the sessions that it serves allows.
    pub(super) fn sketch_options(&self) -> SketchOptions {
        let sessions = self
            .watches
            .values()
            .filter_map(|watch| watch.live.as_ref());
        let limits = sessions.filter_map(|(_, session)| Reader::memory_limit(session));
        SketchOptions {
            working_bytes: limits.min().unwrap_or(usize::MAX),
            ..self.shared.config.sketch
        }
    }

    pub fn has_quick_sketches(&self) -> bool {
        let watches = self.watches.iter().filter(|(_, watch)| !watch.is_dormant());
        let wanted = watches.filter(|(id, watch)| {
            is_stale(watch.stale_share, false) || self.draft.sketches.table(id).is_none()
        });
        wanted
            .filter_map(|(_, w)| Some(w.version.as_ref()?.bytes()))
            .sum::<f64>()
            <= QUICK_BYTES
    }

    /// Sketches the tables that are new or stale. With `exactly`, any change makes a table stale.
    pub(super) fn refresh_sketches(&mut self, exactly: bool) {
        let (config, old) = (&self.shared.config, Arc::clone(&self.draft.sketches));
        let mut sources = self.sources();
        let held: usize = self
            .watches
            .keys()
            .filter_map(|id| Some(old.table(id)?.bytes()))
            .sum();
        let mut room = config
            .max_sketch_bytes
            .saturating_sub(held)
            .div_ceil(config.sketch.sample_bytes);
        sources.retain(|id| {
            if old.table(id).is_some() {
                return true;
            }
            let fits = room > 0;
            room = room.saturating_sub(1);
            fits
        });

        let stale = sources
            .tables()
            .filter(|id| is_stale(self.watches[id].stale_share, exactly));
        let stale: Vec<_> = stale.cloned().collect();
        let mut keys = KeyDomains::clone(&self.draft.keys);
        keys.retain(|key| sources.get(&key.table).is_ok());
        let are_sketched = sources.tables().all(|id| old.table(id).is_some());
        if stale.is_empty() && are_sketched && old.domains().covers(&keys) {
            return;
        }

        let options = self.sketch_options();
        let refreshed = self.serving_quick_jobs(|| old.refresh(&sources, &keys, &stale, &options));
        if self.is_stopped() {
            return;
        }
        let Some((mut new, failures)) = refreshed else {
            return;
        };
        for (id, watch) in &mut self.watches {
            if let Some((_, error)) = failures.iter().find(|(failed, _)| failed == id) {
                watch.fail(id, error, self.now);
            } else if stale.contains(id) || old.table(id).is_none() && new.table(id).is_some() {
                (watch.stale_share, watch.failure) = (0.0, None);
            }
        }
        // A quick job may have forgotten some tables, or loaded others.
        new.retain(|id| self.watches.contains_key(id));
        if !Arc::ptr_eq(&old, &self.draft.sketches) {
            new.retain(|id| sources.get(id).is_ok());
            new = self.draft.sketches.overlaid_with(&new);
        }
        self.use_sketches(new);
    }

    /// Does the reading that no query waits for, and then releases the pinned providers.
    pub(super) fn finish_reading(&mut self) {
        self.note_contents();
        let watched = self
            .watches
            .values()
            .filter_map(|watch| watch.live.as_ref());
        // A table with a change that has not been polled yet may still need its provider.
        let seen = watched.filter(|(table, _)| self.draft.is_current(&TableUse::new(table)));
        seen.for_each(|(table, _)| table.unpin());
    }

    /// Brings every table's sketch up to date, and reports a table that cannot be read. The models
    /// of vector columns take far longer, so they are finished only if `is_wanted` is true for a
    /// table with such a column.
    pub fn sketch_now(&mut self, is_wanted: impl Fn(&TableId) -> bool) -> Result<(), WarperError> {
        self.poll_versions(true);
        // One pass takes only as many tables as would fit if each sketch had its largest size. So
        // repeat until no table is added.
        let sketched = |worker: &Self| {
            worker
                .watches
                .keys()
                .filter_map(|id| worker.draft.sketches.table(id))
                .count()
        };
        loop {
            let before = sketched(self);
            self.refresh_sketches(true);
            if sketched(self) <= before {
                break;
            }
        }
        if (self.draft.vector_columns.iter()).any(|column| is_wanted(&column.table)) {
            self.refresh_vectors(true);
        }
        self.refit_feedback(false);
        self.publish();
        self.finish_reading();
        let mut watches = self.watches.iter().filter(|(_, watch)| !watch.is_dormant());
        match watches.find_map(|(id, watch)| Some((id, &watch.failure.as_ref()?.1))) {
            Some((id, cause)) => Err(WarperError::Table {
                table: plain_name(id).to_owned(),
                cause: cause.to_string(),
            }),
            None => Ok(()),
        }
    }

    /// Releases the tables that no session has. Files may be registered again, and another process
    /// may want stored state. So such tables stay in memory while there is room, and only in the
    /// store after that.
    pub(super) fn forget_dropped(&mut self) {
        let config = &self.shared.config;
        let (mut free_places, mut free_bytes) = (MAX_DORMANT, config.max_sketch_bytes / 2);
        let dropped = self.watches.iter().filter(|(id, watch)| {
            let bytes = self
                .draft
                .sketches
                .table(id)
                .map_or(0, |sketch| sketch.bytes());
            if !watch.is_dormant() {
                return false;
            }
            let is_savable = config.store.is_some() && !is_transient(id);
            let may_return = watch.version.is_some() && (watch.has_identity() || is_savable);
            let stays = may_return && free_places > 0 && bytes <= free_bytes;
            if stays {
                free_places -= 1;
                free_bytes -= bytes;
            }
            !stays
        });
        for id in dropped.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            match self.persistence.tables.contains_key(&id) {
                true => self.set_aside(&id),
                false => self.forget_table(&id),
            }
        }
    }
}
