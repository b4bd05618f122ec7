use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use warper_core::{Annotator, Estimate, Estimator, Query, Source, fingerprint};

/// True counts, remembered so that they cost a planner nothing the second time.
pub struct Oracle {
    annotator: Arc<dyn Annotator>,
    counts: Mutex<HashMap<u64, Option<f64>>>,
}

impl Oracle {
    pub fn new(annotator: Arc<dyn Annotator>) -> Self {
        Self {
            annotator,
            counts: Mutex::default(),
        }
    }
}

impl Estimator for Oracle {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let key = fingerprint(query);
        let known = self.counts.lock().get(&key).copied();
        let rows = known.unwrap_or_else(|| {
            let rows = self
                .annotator
                .count(std::slice::from_ref(query))
                .pop()
                .flatten();
            self.counts.lock().insert(key, rows);
            rows
        });
        Some(Estimate::point(rows?, Source::Observed))
    }
}
