use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use warper_core::{
    Annotator, Estimate, Estimator, Query, RelationSet, Source, Subplans, fingerprint,
};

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

    /// Counts `queries` in one scan, which costs little more than it does for one.
    fn learn(&self, queries: &[Query]) {
        let counts = self.annotator.count(queries);
        let keys = queries.iter().map(fingerprint);
        self.counts.lock().extend(keys.zip(counts));
    }
}

impl Estimator for Oracle {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        Box::new(move |relations| {
            let asked = query.restrict(relations);
            let key = fingerprint(&asked);
            if !self.counts.lock().contains_key(&key) {
                // A planner that asks about a join goes on to ask about the others.
                let others = (relations.len() > 1).then(|| query.connected_parts());
                let others = others.into_iter().flatten().map(|set| query.restrict(set));
                let mut wanted = Vec::from_iter(others.chain([asked]));
                wanted.retain(|part| !self.counts.lock().contains_key(&fingerprint(part)));
                self.learn(&wanted);
            }
            let rows = (*self.counts.lock().get(&key)?)?;
            Some(Estimate::point(rows, Source::Model))
        })
    }
}

/// A control, which gives every query the same count.
pub struct Constant(pub f64);

impl Estimator for Constant {
    fn estimate(&self, _: &Query) -> Option<Estimate> {
        Some(Estimate::point(self.0, Source::Model))
    }
}

/// A model that is told the size of each whole table, as a catalog would tell it.
pub struct WithTableSizes {
    pub model: Arc<dyn Estimator>,
    pub oracle: Arc<dyn Estimator>,
}

impl Estimator for WithTableSizes {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let mut model = self.model.subplans(query);
        Box::new(move |relations: RelationSet| {
            let is_whole = |relation: usize| query.relations[relation].filters.is_empty();
            if relations.len() == 1 && relations.first().is_some_and(is_whole) {
                self.oracle.estimate(&query.restrict(relations))
            } else {
                model(relations)
            }
        })
    }
}
