use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use warper_core::{Estimate, Estimator, Query, RelationSet, Subplans};

use crate::tables::plain_name;

/// The estimators of one query, most trusted first.
#[derive(Default)]
pub(super) struct EstimateSources<'a>(Vec<Source<'a>>);

struct Source<'a> {
    subplans: Subplans<'a>,
    /// The relations that it may be asked about.
    relations: RelationSet,
}

impl<'a> EstimateSources<'a> {
    pub fn push(&mut self, estimator: &'a dyn Estimator, query: &'a Query, relations: RelationSet) {
        if let Some(subplans) = without_panic(|| estimator.subplans(query)) {
            self.0.push(Source {
                subplans,
                relations,
            });
        }
    }

    /// The first usable answer. A source that panics is not asked again in this query.
    pub fn estimate(&mut self, relations: RelationSet) -> Option<Estimate> {
        let able = self.0.iter_mut().filter(|s| s.relations.covers(relations));
        able.filter_map(|source| {
            let Some(answer) = without_panic(|| (source.subplans)(relations)) else {
                source.relations = RelationSet::EMPTY;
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
        })
        .next()
    }
}

fn without_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    if outcome.is_err() {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| tracing::warn!("a model panicked; the next source answers"));
    }
    outcome.ok()
}

/// The query as an app's own model sees it, with tables named as the app named them.
pub(crate) fn named_plainly(mut query: Query) -> Query {
    for relation in &mut query.relations {
        relation.table = plain_name(&relation.table).into();
    }
    query
}
