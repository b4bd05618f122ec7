use crate::learner::log_error;
use crate::{Estimator, Example};

/// A past model must win by this many standard errors. The usual two.
const MIN_STANDARD_ERRORS: f64 = 2.0;

/// The models of earlier workloads, which save relearning one that returns.
pub struct PastModels<M>(Vec<M>);

impl<M> Default for PastModels<M> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<M: Estimator> PastModels<M> {
    /// Adds `model`, and drops the oldest beyond `capacity`.
    pub fn put(&mut self, model: M, capacity: usize) {
        self.0.push(model);
        self.0.drain(..self.0.len().saturating_sub(capacity));
    }

    /// The past model that improves most on the mean log error of `present`, if the improvement
    /// exceeds `margin` and is statistically significant.
    pub fn clearly_better(&self, present: &M, examples: &[Example], margin: f64) -> Option<&M> {
        let gain = |model: &M| {
            let gains = examples
                .iter()
                .filter_map(|e| Some(log_error(present, e)? - log_error(model, e)?));
            let (mean, error) = super::detector::mean_and_error(&gains.collect::<Vec<_>>());
            (mean > margin && mean > MIN_STANDARD_ERRORS * error).then_some(mean)
        };
        let gains = self
            .0
            .iter()
            .filter_map(|model| Some((model, gain(model)?)));
        Some(gains.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }
}
