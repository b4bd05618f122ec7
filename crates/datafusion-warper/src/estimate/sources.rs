use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use warper_core::{Estimate, Estimator, Query, RelationSet, Subplans};

use super::Knowledge;
use crate::bind::BoundRegion;

/// The estimators of one query, most trusted first.
pub(super) struct EstimateSources<'a>(Vec<Source<'a>>);

struct Source<'a> {
    estimator: &'a dyn Estimator,
    query: &'a Query,
    /// The relations that it may be asked about.
    relations: RelationSet,
    /// Made when it is first asked.
    subplans: Option<Subplans<'a>>,
}

impl<'a> EstimateSources<'a> {
    pub fn new(bound: &'a BoundRegion, knowledge: Knowledge<'a>) -> Self {
        let query = &*bound.query;
        let has_sketch = |&at: &usize| knowledge.sketch(&query.relations[at].table).is_some();
        let own = (knowledge.estimator).map(|own| (own, bound.plain_query(), query.all()));
        let ours = (
            knowledge.snapshot as _,
            query,
            query.all().filter(has_sketch).collect(),
        );
        let feedback = (
            knowledge.snapshot.feedback.as_ref() as _,
            query,
            query.all(),
        );
        let sources = own.into_iter().chain([ours, feedback]);
        Self(Vec::from_iter(sources.map(
            |(estimator, query, relations)| Source {
                estimator,
                query,
                relations,
                subplans: None,
            },
        )))
    }

    /// The first usable answer. A source that panics is not asked again in this query.
    pub fn estimate(&mut self, relations: RelationSet) -> Option<Estimate> {
        let mut able = self.0.iter_mut().filter(|s| s.relations.covers(relations));
        able.find_map(|source| source.estimate(relations))
    }
}

impl Source<'_> {
    fn estimate(&mut self, relations: RelationSet) -> Option<Estimate> {
        let (estimator, query) = (self.estimator, self.query);
        let ask = || (self.subplans).get_or_insert_with(|| estimator.subplans(query))(relations);
        let Ok(answer) = catch_unwind(AssertUnwindSafe(ask)) else {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!("a model panicked; the next source answers"));
            self.relations = RelationSet::EMPTY;
            return None;
        };
        let checked = answer?.checked();
        if checked.is_none() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("a model gave NaN or a negative count; the next source answers")
            });
        }
        checked
    }
}
