//! A published model.

use std::fmt;

use warper_core::{
    Estimate, Estimator, Query, SIZE_CLASSES, Source, Subplans, TableId, size_class,
};

use super::fit::Weights;
use super::formula::Formula;
use super::predictor::{Prediction, Predictor};
use super::vocabulary::Vocabulary;

/// The factors that turn a prediction's uncertainty into a standard deviation, by [`size_class`].
pub(super) type Spreads = [f64; SIZE_CLASSES];

/// Estimates from the counts of earlier queries alone. It answers `None` for a table, a filtered
/// column or a join that too few counts have shown.
#[derive(Default)]
pub struct FeedbackModel {
    pub(super) vocabulary: Vocabulary,
    pub(super) weights: Weights,
    pub(super) spreads: Spreads,
}

impl fmt::Debug for FeedbackModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedbackModel").finish_non_exhaustive()
    }
}

impl FeedbackModel {
    pub(super) fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.vocabulary.tables.values().map(|table| &table.id)
    }
}

impl Estimator for FeedbackModel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let formula = Formula::new(query, None, &self.vocabulary);
        let mut predictor = Predictor::new(formula, &self.weights);
        Box::new(move |relations| {
            let Prediction {
                log_rows,
                uncertainty,
            } = predictor.predict(relations)?;
            let mut estimate = Estimate::log_normal(
                log_rows.exp(),
                uncertainty * self.spreads[size_class(relations.len())],
                Source::Model,
            );
            // Counts are whole, and the fit cannot tell none from almost none.
            if estimate.low < 1.0 {
                estimate.low = 0.0;
            }
            estimate.checked()
        })
    }
}
