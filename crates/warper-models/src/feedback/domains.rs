//! Groups join keys into domains: the columns that queries equated, directly or through others.
//! Any two keys of a domain can be joined, which is how new combinations are estimated.

use std::collections::BTreeMap;

use warper_core::{ColumnRef, Query, Relation};

use super::feature_id::{FeatureId, FeatureMap};
use super::history::Observation;

/// A table is assumed to have one row for each of a domain's values if its log size is within this
/// of their log number. The tolerance allows for filters that correlate with the join. Arbitrary.
const OWNER_TOLERANCE: f64 = 0.7;
/// A penalty on the misfit of a single count, which may fit by chance. It shrinks with more counts.
/// Arbitrary.
const CHANCE_PENALTY: f64 = 0.4;

/// The values that some join keys share.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub name: FeatureId,
    /// The logarithm of the current number of values. The fit corrects it.
    pub log_values: f64,
    /// The table that has a row for each value, so that the domain grows with it.
    pub owner: Option<FeatureId>,
    /// The owner's key, if counts bear out that it is unique.
    pub unique_key: Option<FeatureId>,
}

struct Member<'a> {
    key: FeatureId,
    table: FeatureId,
    log_rows: f64,
    /// For each key that this key was joined with, the log number of values that each count
    /// implies.
    joins: Vec<&'a [f64]>,
}

pub(super) fn key_name(query: &Query, column: ColumnRef) -> FeatureId {
    FeatureId::of(&(&query.relations[column.relation].table, column.column))
}

/// The domain of each key that a query with an exact count joined on.
pub(super) fn domains(
    observations: &[&Observation],
    log_size: impl Fn(FeatureId) -> f64,
) -> FeatureMap<Domain> {
    let exact = || observations.iter().filter(|o| o.count.is_exact());
    let mut parents = FeatureMap::default();
    let mut tables = BTreeMap::new();
    for Observation { query, .. } in exact() {
        for class in &query.classes {
            for &column in class {
                let key = key_name(query, column);
                tables.insert(key, FeatureId::of(&query.relations[column.relation].table));
                let [a, b] = [key, key_name(query, class[0])].map(|key| root(&parents, key));
                if a != b {
                    parents.insert(a.max(b), a.min(b));
                }
            }
        }
    }

    let implied = implied_log_values(exact().copied(), &log_size);
    let mut members = BTreeMap::<FeatureId, Vec<_>>::new();
    for (key, table) in tables {
        let joins = implied
            .range((key, FeatureId::default())..)
            .take_while(|(join, _)| join.0 == key);
        let member = Member {
            key,
            table,
            log_rows: log_size(table),
            joins: joins.map(|(_, implied)| &implied[..]).collect(),
        };
        members.entry(root(&parents, key)).or_default().push(member);
    }
    let keys = members.iter().flat_map(|(&name, members)| {
        let domain = domain(name, members);
        members.iter().map(move |member| (member.key, domain))
    });
    keys.collect()
}

fn domain(name: FeatureId, members: &[Member<'_>]) -> Domain {
    let misfits = members.iter().flat_map(|member| {
        member.joins.iter().filter_map(move |implied| {
            let misfit = median(
                implied
                    .iter()
                    .map(|values| (values - member.log_rows).abs()),
            )?;
            Some((
                member,
                misfit + CHANCE_PENALTY / (implied.len() as f64).sqrt(),
            ))
        })
    });
    let best = misfits.min_by(|a, b| a.1.total_cmp(&b.1));
    let unique = best
        .filter(|best| best.1 < OWNER_TOLERANCE)
        .map(|best| best.0);
    // With no evidence, the smallest table is the likeliest to have the key as its primary key.
    let smallest = members
        .iter()
        .min_by(|a, b| a.log_rows.total_cmp(&b.log_rows));
    let owner = if best.is_some() { unique } else { smallest };
    let implied = members.iter().flat_map(|member| member.joins.concat());
    Domain {
        name,
        log_values: (owner
            .map(|owner| owner.log_rows)
            .or_else(|| median(implied)))
        .unwrap_or(0.0),
        owner: owner.map(|owner| owner.table),
        unique_key: unique.map(|owner| owner.key),
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn root(parents: &FeatureMap<FeatureId>, mut key: FeatureId) -> FeatureId {
    while let Some(&parent) = parents.get(&key) {
        key = parent;
    }
    key
}

/// For each pair of keys, the log of the inputs' product over the output in each join of the two.
fn implied_log_values<'a>(
    exact: impl Iterator<Item = &'a Observation> + Clone,
    log_size: impl Fn(FeatureId) -> f64,
) -> BTreeMap<(FeatureId, FeatureId), Vec<f64>> {
    let with_rows = exact.filter(|o| o.count.rows() > 0.0);
    let scans = with_rows.clone().filter(|o| o.query.relations.len() == 1);
    let scans: FeatureMap<f64> = scans
        .map(|o| (FeatureId::of(&o.query.relations[0]), o.count.rows().ln()))
        .collect();
    let input = |relation: &Relation| {
        let whole = || log_size(FeatureId::of(&relation.table));
        (scans.get(&FeatureId::of(relation)).copied()).or(relation.filters.is_empty().then(whole))
    };
    let mut implied = BTreeMap::<_, Vec<f64>>::new();
    for Observation { query, count, .. } in with_rows {
        if let ([left, right], [class], []) =
            (&*query.relations, &*query.classes, &*query.residuals)
            && let &[a, b] = &class[..]
            && let (Some(left), Some(right)) = (input(left), input(right))
        {
            let [a, b] = [a, b].map(|column| key_name(query, column));
            for join in [(a, b), (b, a)] {
                implied
                    .entry(join)
                    .or_default()
                    .push(left + right - count.rows().ln());
            }
        }
    }
    implied
}
