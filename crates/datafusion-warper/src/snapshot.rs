use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use warper_core::{Calibrated, Estimate, Estimator, Query, Source, Subplans, TableId};
use warper_models::{FeedbackModel, Hybrid};
use warper_scan::{KeyDomains, Sketches, TableSketch};
use warper_vector::{VectorColumn, VectorModels};

use crate::journal::Journal;
use crate::plan::RowKey;
use crate::tables::TableUse;

/// Everything that Warper has learned, as planning reads it. A snapshot never changes, and the same
/// snapshot gives the same plan.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// Each table's state when the background thread last checked it.
    pub tables: BTreeMap<TableId, TableUse>,
    /// The join keys that have been asked for, whether or not they have bins yet.
    pub keys: Arc<KeyDomains>,
    pub sketches: Arc<Sketches>,
    pub model: Option<Arc<Calibrated<Hybrid>>>,
    pub feedback: Arc<FeedbackModel>,
    /// The vector columns that have been asked for, whether or not they have models yet.
    pub vector_columns: Arc<BTreeSet<VectorColumn>>,
    pub vectors: Arc<VectorModels>,
    pub observed: Observed,
    pub journal: Arc<Journal>,
}

impl Snapshot {
    /// Whether the snapshot's entry under the table's id is about this table, and not about a
    /// dropped table that had the same id.
    pub fn knows(&self, used: &TableUse) -> bool {
        let seen = self.tables.get(&used.table.id);
        seen.is_some_and(|seen| seen.incarnation == used.incarnation)
    }

    /// Whether the feedback model's counts under the table's id belong to this table. For a table
    /// that is identified by its content, they may belong to another table until the contents have
    /// been compared.
    pub fn owns_counts(&self, used: &TableUse) -> bool {
        !used.table.is_known_by_content() || self.knows(used)
    }

    /// A table's sketch, unless it may be that of an earlier table of the same name.
    pub fn sketch(&self, used: &TableUse) -> Option<&TableSketch> {
        self.knows(used)
            .then(|| self.sketches.table(&used.table.id))?
    }

    /// The estimate from the sketches and their models, or else from the feedback model.
    pub fn best_estimate(&self, query: &Query) -> Option<Estimate> {
        (self.estimate(query)).or_else(|| self.feedback.estimate(query))
    }

    /// Whether the table cannot have changed since the snapshot was made.
    pub fn is_current(&self, used: &TableUse) -> bool {
        let seen = self.tables.get(&used.table.id);
        seen.is_some_and(|seen| {
            (seen.incarnation, seen.changes) == (used.incarnation, used.changes)
        })
    }
}

impl Estimator for Snapshot {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        match &self.model {
            Some(model) => self.vectors.subplans(model.as_ref(), query),
            None => self.vectors.subplans(self.sketches.as_ref(), query),
        }
    }
}

/// A count, and the tables of the query that it came from.
pub(crate) type Count = (f64, Arc<[TableId]>);

/// Row counts of recent sub-plans, by key. A count is dropped when one of its tables changes.
#[derive(Clone, Default)]
pub(crate) struct Observed {
    /// The counts in generations, newest first. An insert copies only the newest generation, and
    /// snapshots share the others.
    generations: [Arc<HashMap<RowKey, Count>>; 8],
}

impl Observed {
    const GENERATION: usize = 2048;

    pub fn get(&self, key: RowKey) -> Option<Estimate> {
        let (rows, _) = self
            .generations
            .iter()
            .find_map(|counts| counts.get(&key))?;
        Some(Estimate::point(*rows, Source::Observed))
    }

    pub fn is_empty(&self) -> bool {
        self.generations.iter().all(|counts| counts.is_empty())
    }

    pub fn insert(&mut self, key: RowKey, count: Count) {
        if self.generations[0]
            .get(&key)
            .is_some_and(|known| known.0 == count.0)
        {
            return;
        }
        if self.generations[0].len() >= Self::GENERATION {
            self.generations.rotate_right(1);
            self.generations[0] = Arc::default();
        }
        Arc::make_mut(&mut self.generations[0]).insert(key, count);
    }

    pub fn forget(&mut self, table: &TableId) {
        for counts in &mut self.generations {
            if counts.values().any(|(_, tables)| tables.contains(table)) {
                Arc::make_mut(counts).retain(|_, (_, tables)| !tables.contains(table));
            }
        }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&RowKey, &Count)> {
        self.generations
            .iter()
            .rev()
            .flat_map(|counts| counts.iter())
    }
}
