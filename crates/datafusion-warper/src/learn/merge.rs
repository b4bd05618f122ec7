use std::collections::BTreeSet;
use std::sync::Arc;

use warper_models::Hybrid;
use warper_scan::Sketches;

use super::Worker;
use super::hybrid::HybridLearning;
use super::table_state::TableState;
use crate::state::{Stored, StoredTable};
use crate::tables::{plain_name, rests_on};

impl Worker {
    /// Takes in the parts of `stored` that are about unknown tables, or about tables whose data is
    /// known to be the same.
    pub(super) fn merge(&mut self, mut stored: Stored) {
        let sketches = self.merge_tables(&mut stored);
        let taken = BTreeSet::from_iter(stored.tables.iter().map(|table| &table.id));
        let watches = self.watches.iter();
        let others =
            watches.filter(|(id, watch)| watch.is_known_by_content() && !taken.contains(id));
        others.for_each(|(table, _)| stored.feedback.retain(|id| !rests_on(id, table)));
        self.feedback.merge(stored.feedback, self.now);

        // Two models cannot be merged, so the one that has seen more queries is kept.
        let model = Hybrid::from_safetensors(Arc::new(sketches.clone()), &stored.model);
        let own = self.hybrid.pool().records().len();
        let only_reads = !self.shared.config.learning;
        match model {
            Ok(model) if only_reads || stored.pool.records().len() > own => {
                self.draft.sketches = Arc::new(sketches);
                let model = model.on(Arc::clone(&self.draft.sketches) as _);
                self.hybrid = HybridLearning::resume(model, stored.pool, &self.shared.config);
                self.hybrid.put_model_in(&mut self.draft);
            }
            _ => self.use_sketches(sketches),
        }
    }

    /// Takes in the stored tables with their counts and vector models, and removes the rejected
    /// tables from `stored`. Gives the merged sketches.
    pub(super) fn merge_tables(&mut self, stored: &mut Stored) -> Sketches {
        let taken = stored.tables.iter().filter(|table| self.merge_table(table));
        let taken = BTreeSet::from_iter(taken.map(|table| table.id.clone()));
        stored.retain_tables(|id| taken.contains(id));
        for (key, count) in stored.observed.drain(..) {
            self.draft.observed.insert(key, count);
        }
        let vectors = std::mem::take(&mut stored.vectors);
        (self.vectors).merge(vectors, &self.shared.config, &mut self.draft);
        Arc::make_mut(&mut self.draft.keys).merge(stored.sketches.domains());
        self.draft.sketches.overlaid_with(&stored.sketches)
    }

    /// Takes in one stored table. Gives false if a table with other rows is in use under its id.
    fn merge_table(&mut self, table: &StoredTable) -> bool {
        let id = &table.id;
        if let Some(own) = self.watches.get_mut(id) {
            let fingerprint = own.version.as_ref().map(|version| version.fingerprint());
            let is_same = fingerprint == Some(table.version.fingerprint())
                || own.content.is_some() && own.content == table.content;
            match (own.is_dormant(), is_same) {
                (false, true) => {
                    own.stale_share = own.stale_share.max(table.stale_share);
                    return true;
                }
                (false, false) => {
                    tracing::info!(
                        table = plain_name(id),
                        "another process saved the state of other data, which is not used"
                    );
                    return false;
                }
                (true, true) => {}
                (true, false) => {
                    // Drop the old counts. If the table is known only from the store, the new
                    // snapshot has the right ones.
                    if own.live.is_none() || own.is_known_by_content() {
                        self.feedback.forget_counts(id, &mut self.draft);
                    }
                    self.vectors.forget(id, &mut self.draft);
                    self.draft.observed.forget(id);
                }
            }
        } else if (self.persistence.tables.get(id))
            .is_some_and(|known| *known != table.version.fingerprint())
        {
            // The table was set aside to free memory, and another process has replaced it since.
            self.feedback.forget_counts(id, &mut self.draft);
            self.draft.observed.forget(id);
        }
        self.draft.tables.remove(id);
        self.watches.insert(id.clone(), TableState::stored(table));
        true
    }
}
