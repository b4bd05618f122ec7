//! A relation's filters, in the three forms that the model tells apart.

use std::ops::Bound;

use warper_core::{Filter, Relation, Value};

use super::feature_id::FeatureId;

const SET: u64 = 0;
const RANGE: u64 = 1;
const OPAQUE: u64 = 2;
/// The form of the first distance metric. The other metrics follow it.
const DISTANCE: u64 = 3;

/// A place between values: just below `value`, or just above it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cut {
    pub value: Value,
    pub above: bool,
}

pub(super) enum Test {
    /// Between two cuts, of which either may be missing.
    Range(Option<Cut>, Option<Cut>),
    /// One of some values.
    Set(Vec<FeatureId>),
    Opaque,
}

impl Test {
    /// Whether the test passes a range of values, so that a nearby literal has a similar effect.
    pub fn is_wide(&self) -> bool {
        match self {
            Self::Range(Some(low), Some(high)) => low.value != high.value,
            Self::Range(..) => true,
            Self::Set(_) | Self::Opaque => false,
        }
    }
}

pub(super) struct Condition {
    /// The table, the columns and the form.
    pub subject: FeatureId,
    /// The subject with the literals.
    pub identity: FeatureId,
    pub test: Test,
}

/// The subjects that have been seen with a range that has a bound.
pub(super) type Ordered = foldhash::HashSet<FeatureId>;

/// The relation's conditions. Ranges on one column become one, as they are not independent. An
/// equality with an integer is a range if its column is `ordered`, so that ranges and equalities
/// train the same axis.
pub(super) fn conditions(relation: &Relation, ordered: &Ordered) -> Vec<Condition> {
    let table = FeatureId::of(&relation.table);
    let mut conditions: Vec<Condition> = Vec::new();
    for filter in &relation.filters {
        let columns = table.with(FeatureId::of(filter.columns()));
        let (form, test) = match only_value(filter) {
            Some(value @ Value::Int(_)) if ordered.contains(&columns.numbered(RANGE)) => {
                let point = Bound::Included(value.clone());
                (RANGE, Test::Range(cut(&point, false), cut(&point, true)))
            }
            Some(value) => (SET, Test::Set(vec![FeatureId::of(value)])),
            None => classify(filter),
        };
        let subject = columns.numbered(form);
        let identity = subject.with(FeatureId::of(filter));
        let earlier = conditions.iter_mut().find(|c| c.subject == subject);
        if let Some(earlier) = earlier
            && let (Test::Range(low, high), Test::Range(from, to)) = (&mut earlier.test, &test)
        {
            *low = low.take().max(from.clone());
            *high = high.take().into_iter().chain(to.clone()).min();
            earlier.identity = earlier.identity.and(identity);
        } else {
            conditions.push(Condition {
                subject,
                identity,
                test,
            });
        }
    }
    conditions
}

fn only_value(filter: &Filter) -> Option<&Value> {
    match filter {
        Filter::Range {
            low: Bound::Included(low),
            high: Bound::Included(high),
            ..
        } if low == high => Some(low),
        Filter::In { values, .. } if values.len() == 1 => values.first(),
        _ => None,
    }
}

fn classify(filter: &Filter) -> (u64, Test) {
    match filter {
        Filter::In { values, .. } => {
            let mut values: Vec<_> = values.iter().map(FeatureId::of).collect();
            values.sort_unstable();
            values.dedup();
            (SET, Test::Set(values))
        }
        Filter::Range { low, high, .. } => (RANGE, Test::Range(cut(low, false), cut(high, true))),
        Filter::Opaque(_) => (OPAQUE, Test::Opaque),
        Filter::Distance(distance) => {
            let threshold = Bound::Included(Value::Float(distance.threshold));
            let form = DISTANCE + distance.metric as u64;
            (form, Test::Range(None, cut(&threshold, true)))
        }
    }
}

fn cut(bound: &Bound<Value>, is_high: bool) -> Option<Cut> {
    let (value, above) = match bound {
        Bound::Included(value) => (value.clone(), is_high),
        Bound::Excluded(value) => (value.clone(), !is_high),
        Bound::Unbounded => return None,
    };
    Some(Cut { value, above })
}
