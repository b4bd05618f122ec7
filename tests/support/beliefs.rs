//! Warpers whose estimates are dictated by a test.

use std::sync::Arc;

use datafusion_warper::{Estimate, Estimator, Query, Source, Warper};

/// A model made from a function.
pub struct Says<F>(pub F);

impl<F: Fn(&Query) -> Option<f64> + Send + Sync> Estimator for Says<F> {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        Some(Estimate::point(self.0(query)?, Source::Model))
    }
}

/// A Warper that knows nothing but what `model` says.
pub fn believing(model: impl Fn(&Query) -> Option<f64> + Send + Sync + 'static) -> Warper {
    let builder = Warper::builder().learning(false).sketches(false);
    builder.estimator(Arc::new(Says(model))).build()
}
