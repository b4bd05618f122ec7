use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use warper_core::{Estimate, Estimator, Query, RelationSet, Subplans};

use super::Knowledge;
use super::profile::times;
use crate::bind::BoundRegion;

/// The estimators of one query, most trusted first.
pub(super) struct EstimateSources<'a> {
    /// The app's own model.
    own: Option<Source<'a>>,
    ours: [Source<'a>; 2],
}

struct Source<'a> {
    estimator: &'a dyn Estimator,
    query: &'a Query,
    /// The relations that this estimator may be asked about.
    relations: RelationSet,
    /// The estimator's state for this query, which is made on first use.
    subplans: Option<Subplans<'a>>,
}

impl<'a> EstimateSources<'a> {
    pub fn new(bound: &'a BoundRegion, knowledge: Knowledge<'a>) -> Self {
        let query = &*bound.query;
        let has_sketch = |&at: &usize| knowledge.sketch(&query.relations[at].table).is_some();
        let source = |estimator, query, relations| Source {
            estimator,
            query,
            relations,
            subplans: None,
        };
        let sketched = query.all().filter(has_sketch).collect();
        let owns_counts = |&at: &usize| {
            let used = knowledge.table(&query.relations[at].table);
            used.is_some_and(|used| knowledge.snapshot.owns_counts(used))
        };
        let counted = query.all().filter(owns_counts).collect();
        Self {
            own: (knowledge.estimator).map(|own| source(own, bound.plain_query(), query.all())),
            ours: [
                source(knowledge.snapshot, query, sketched),
                source(knowledge.snapshot.feedback.as_ref(), query, counted),
            ],
        }
    }

    /// The first usable estimate. If the app's model knows some tables of a join but not the join
    /// itself, Warper's estimate of the join is scaled to agree with the model's rows for those
    /// tables.
    pub fn estimate(&mut self, relations: RelationSet) -> Option<Estimate> {
        let mut own = |relations| self.own.as_mut()?.estimate(relations);
        own(relations).or_else(|| {
            self.ours.iter_mut().find_map(|source| {
                let join = source.estimate(relations)?;
                if relations.len() <= 1 {
                    return Some(join);
                }
                let ratios = relations.map(RelationSet::of).filter_map(|table| {
                    let (own, ours) = (own(table)?, source.estimate(table)?);
                    let ratio = own.rows.max(1.0) / ours.rows.max(1.0);
                    Some(Estimate::log_normal(ratio, own.sigma(), own.source))
                });
                Some(ratios.fold(join, times))
            })
        })
    }
}

impl Source<'_> {
    /// A source that panics is not asked again in this query.
    fn estimate(&mut self, relations: RelationSet) -> Option<Estimate> {
        if !self.relations.covers(relations) {
            return None;
        }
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
