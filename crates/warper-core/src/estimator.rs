use serde::{Deserialize, Serialize};

use crate::{Estimate, Query, RelationSet};

/// A query and its true count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Example {
    /// What was counted.
    pub query: Query,
    /// The count.
    pub rows: f64,
}

/// Estimates for the sub-plans of one query, each named by its relations.
pub type Subplans<'a> = Box<dyn FnMut(RelationSet) -> Option<Estimate> + 'a>;

/// A cardinality model, seen as a black box.
pub trait Estimator: Send + Sync {
    /// How many rows `query` yields, or `None` to let the next source answer.
    fn estimate(&self, query: &Query) -> Option<Estimate>;

    /// Estimates many connected sub-plans of `query`. Override it to share work among them.
    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        Box::new(move |relations| self.estimate(&query.restrict(relations)))
    }
}

self_cell::self_cell!(
    struct OwnedSubplans<'a> {
        owner: (&'a dyn Estimator, Query),
        #[not_covariant]
        dependent: Subplans,
    }
);

/// Like [`Estimator::subplans`], but takes ownership of the query.
pub fn owned_subplans(estimator: &dyn Estimator, query: Query) -> Subplans<'_> {
    let mut own = OwnedSubplans::new((estimator, query), |(model, query)| model.subplans(query));
    Box::new(move |relations| own.with_dependent_mut(|_, subplans| subplans(relations)))
}

/// Computes true counts, a batch at a time so that queries can share a scan.
pub trait Annotator: Send + Sync {
    /// One count for each query, or `None` for a query that cannot be counted.
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>>;
}
