//! Collects counts, refits, and publishes a model that is no worse than the last.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warper_core::{Query, TableId};

use super::fit::fit;
use super::history::{Count, History};
use super::model::FeedbackModel;
use super::validation::{is_no_worse, split, spreads};
use super::vocabulary::Vocabulary;

/// No model is fitted to fewer exact counts. Arbitrary: those of a handful of joins.
const MIN_COUNTS: usize = 16;
/// A count has half its weight once this many counts are newer. On unchanging data this costs no
/// accuracy.
const HALF_WEIGHT_AGE: f64 = 4000.0;
/// The least weight of a stale count, since it may cover something that no newer count does.
/// Arbitrary.
const MIN_FRESHNESS: f64 = 0.1;

/// Learns a [`FeedbackModel`] from the counts of the sub-plans that ran.
///
/// Only counts and declared sizes are serialized. After loading, [`Self::step`] fits the model.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct FeedbackLearner {
    history: History,
    #[serde(skip)]
    pending: usize,
    #[serde(skip)]
    model: Arc<FeedbackModel>,
}

#[derive(Deserialize)]
struct Stored {
    history: History,
}

impl From<Stored> for FeedbackLearner {
    fn from(Stored { history }: Stored) -> Self {
        Self {
            pending: history.len(),
            history,
            model: Arc::default(),
        }
    }
}

impl fmt::Debug for FeedbackLearner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedbackLearner")
            .field("observations", &self.history.len())
            .field("pending", &self.pending)
            .finish_non_exhaustive()
    }
}

impl FeedbackLearner {
    /// Takes the count of a table or an inner join that ran. It replaces an earlier count of the
    /// same query, unless it is a lower bound that the earlier count implies.
    pub fn observe(&mut self, query: Query, count: Count) {
        self.pending += usize::from(self.history.observe(query, count));
    }

    /// Takes the provider's row count. Counts seen at another size are rescaled to it.
    pub fn declare_rows(&mut self, table: &TableId, rows: f64) {
        self.pending += usize::from(self.history.declare_rows(table, rows));
    }

    /// Notes that `share` of the table's rows is new or gone, so that earlier counts weigh less.
    pub fn data_changed(&mut self, table: &TableId, share: f64) {
        self.pending += usize::from(self.history.data_changed(table, share));
    }

    /// Forgets the tables that fail `keep`. If the published model knew one, it is refitted at
    /// once.
    pub fn retain(&mut self, keep: impl Fn(&TableId) -> bool) {
        self.history.retain(&keep);
        if !self.model.tables().all(keep) {
            self.model = Arc::default();
            self.step();
        }
    }

    /// The counts and sizes of the tables that pass `keep`, with no model fitted to them yet.
    pub fn counts_of(&self, keep: impl Fn(&TableId) -> bool) -> Self {
        let mut history = self.history.clone();
        history.retain(keep);
        Stored { history }.into()
    }

    /// Makes the counts of one table those of another, and says whether there were any.
    pub fn rename(&mut self, from: &TableId, to: &TableId) -> bool {
        let is_known = self.tables().any(|table| table == from);
        if is_known {
            self.history.rename(from, to);
            // Drop the published model, or the new one would be compared with its answers about a
            // table that is gone.
            self.model = Arc::default();
            self.step();
        }
        is_known
    }

    /// Takes in a stored learner, whose counts and sizes are older than this one's.
    pub fn merge(&mut self, other: Self) {
        self.history.merge(other.history);
        self.pending = self.history.len();
    }

    /// The tables that have a count or a size. A table may be repeated.
    pub fn tables(&self) -> impl Iterator<Item = &TableId> {
        let counted = self.history.iter().flat_map(|(_, o)| &o.query.relations);
        (counted.map(|relation| &relation.table)).chain(self.history.declared().keys())
    }

    /// How many counts and changes have arrived since the last step.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// Refits, and publishes the result if it is no worse on recent counts that it was not
    /// trained on. Says whether it published.
    pub fn step(&mut self) -> bool {
        self.pending = 0;
        let (training, held_out) = split(&self.history);
        if training.iter().filter(|o| o.count.is_exact()).count() < MIN_COUNTS {
            return false;
        }
        let vocabulary = Vocabulary::new(&training, self.history.declared());
        let weighted = training.iter().enumerate();
        let weighted = weighted.map(|(age, &observation)| {
            (observation, importance(vocabulary.change(observation), age))
        });
        let mut candidate = FeedbackModel {
            weights: fit(weighted, &vocabulary),
            vocabulary,
            spreads: Default::default(),
        };
        candidate.spreads = spreads(&candidate, &held_out);
        let publish =
            self.model.tables().next().is_none() || is_no_worse(&candidate, &self.model, &held_out);
        if publish {
            self.model = Arc::new(candidate);
        }
        publish
    }

    /// The model that was published last. Before the first, it answers nothing.
    pub fn model(&self) -> Arc<FeedbackModel> {
        Arc::clone(&self.model)
    }
}

/// How much a count weighs, when its tables have changed by `change` and `age` others are newer.
fn importance(change: f64, age: usize) -> f32 {
    let freshness = (-change / 2.0).exp().max(MIN_FRESHNESS);
    (freshness * HALF_WEIGHT_AGE / (HALF_WEIGHT_AGE + age as f64)) as f32
}
