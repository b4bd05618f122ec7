use std::collections::HashMap;
use std::ops::Bound;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use super::reshape::JoinShapes;
use crate::{DistanceFilter, Featurizer, Filter, Query, Random, TableId, Value};

/// The chance that a clause stays with the query that it came in, which keeps some correlations.
const KEEP_CLAUSE: f64 = 0.3;

/// The chance that a clause takes one of its bounds from another on the same column.
const CROSS_BOUNDS: f64 = 0.5;

/// How many draws are made to find a clause on a column that the query does not use yet. Arbitrary.
const DRAWS: usize = 8;

/// The paper's AUG: a standard deviation of a tenth of each column's range.
const NOISE: f32 = 0.1;

/// A source of synthetic queries, for methods other than the built-in ones.
pub trait Generator: Send + Sync {
    /// Makes about `count` queries like `arrivals`, of which there is at least one.
    fn generate(&self, arrivals: &[&Query], count: usize, random: &mut Random) -> Vec<Query>;
}

/// Makes queries whose joins resemble those of `arrivals`, and whose filters (clauses) are drawn
/// from all of `arrivals`. So joins, the number of clauses and the use of each column all keep
/// their frequencies, and every kind of filter can take part.
pub fn recombine(arrivals: &[&Query], count: usize, random: &mut Random) -> Vec<Query> {
    let mut by_table = HashMap::<&TableId, Vec<&Filter>>::new();
    let mut by_column = HashMap::<(&TableId, &[usize]), Vec<&Filter>>::new();
    for relation in arrivals.iter().flat_map(|query| &query.relations) {
        for filter in &relation.filters {
            by_table.entry(&relation.table).or_default().push(filter);
            let column = (&relation.table, filter.columns());
            by_column.entry(column).or_default().push(filter);
        }
    }
    let shapes = JoinShapes::of(arrivals);
    let one = |_| {
        let shape = shapes.near(arrivals.choose(random)?, random);
        let mut query = shape.clone();
        for (relation, original) in query.relations.iter_mut().zip(&shape.relations) {
            let table = &original.table;
            let filters = &mut relation.filters;
            filters.retain(|_| random.random_bool(KEEP_CLAUSE));
            for _ in filters.len()..original.filters.len() {
                let mut draws = (0..DRAWS).filter_map(|_| by_table[table].choose(random));
                let unused = draws.find(|new| filters.iter().all(|f| f.columns() != new.columns()));
                filters.extend(unused.map(|filter| (*filter).clone()));
            }
            for filter in filters.iter_mut() {
                let mate = *by_column[&(table, filter.columns())].choose(random)?;
                if random.random_bool(CROSS_BOUNDS) {
                    cross(filter, mate, random.random());
                }
            }
            filters.sort_by(|a, b| a.columns().cmp(b.columns()));
        }
        Some(query)
    };
    (0..count).filter_map(one).collect()
}

/// Gives `filter` one of `mate`'s bounds, unless that would leave an empty range.
fn cross(filter: &mut Filter, mate: &Filter, take_low: bool) {
    fn value(bound: &Bound<Value>) -> Option<&Value> {
        match bound {
            Bound::Included(value) | Bound::Excluded(value) => Some(value),
            Bound::Unbounded => None,
        }
    }
    match (filter, mate) {
        (
            Filter::Range { low, high, .. },
            Filter::Range {
                low: a, high: b, ..
            },
        ) => {
            let crossed = if take_low { (a, &*high) } else { (&*low, b) };
            let is_point = low == high;
            if let (Some(from), Some(to), false) = (value(crossed.0), value(crossed.1), is_point)
                && from < to
            {
                (*low, *high) = (crossed.0.clone(), crossed.1.clone());
            }
        }
        (Filter::Distance(own), Filter::Distance(mate)) if own.metric == mate.metric => {
            *own = DistanceFilter {
                threshold: mate.threshold,
                exact: None,
                ..own.clone()
            };
        }
        _ => {}
    }
}

/// `query` with Gaussian noise on the features that it uses.
pub fn perturb(query: &Query, featurizer: &dyn Featurizer, random: &mut Random) -> Option<Query> {
    let mut features = featurizer.features(query);
    // Bounds come in pairs, and one that sits at the column's edge moves with its partner.
    for pair in features
        .chunks_mut(2)
        .filter(|pair| pair.iter().any(|f| *f != 0.0))
    {
        for feature in pair {
            *feature += NOISE * random.sample::<f32, _>(StandardNormal);
        }
    }
    featurizer.decode(&features, query)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::{ColumnRef, Opaque};

    #[test]
    fn recombined_joins_stay_connected_and_clauses_stay_with_their_table() {
        let chain = |key: u64| {
            let mut query = Query::default();
            for (column, table) in ["a", "b", "c"].into_iter().enumerate() {
                let opaque = Filter::Opaque(Opaque {
                    key,
                    columns: vec![column],
                    evaluator: Default::default(),
                });
                query
                    .relations
                    .extend(Query::single(table.into(), vec![opaque]).relations);
            }
            for (relation, column) in [(0, 7), (2, 8)] {
                query.equate(
                    ColumnRef { relation, column },
                    ColumnRef {
                        relation: 1,
                        column,
                    },
                );
            }
            query
        };
        let arrivals = [chain(1), chain(2)];
        let made = recombine(
            &[&arrivals[0], &arrivals[1]],
            200,
            &mut Random::seed_from_u64(0),
        );
        assert!(
            made.iter()
                .any(|q| q.relations.len() == 3 && !arrivals.contains(q))
        );
        assert!(made.iter().any(|q| q.relations.len() == 2));
        for query in made {
            assert_eq!(query.classes.len() + 1, query.relations.len());
            for relation in query.relations {
                let column = "abc".find(relation.table.as_str()).unwrap();
                assert_eq!(relation.filters[0].columns(), [column]);
            }
        }
    }

    #[test]
    fn edges_of_different_arrivals_make_new_joins_no_larger_than_theirs() {
        let join = |tables: [&str; 2], column| {
            let mut query = Query::single(tables[0].into(), Vec::new());
            let other = Query::single(tables[1].into(), Vec::new());
            query.relations.extend(other.relations);
            let [left, right] = [0, 1].map(|relation| ColumnRef { relation, column });
            query.equate(left, right);
            query
        };
        let mut chain = join(["a", "b"], 0);
        chain
            .relations
            .extend(Query::single("c".into(), Vec::new()).relations);
        let [b, c] = [1, 2].map(|relation| ColumnRef {
            relation,
            column: 1,
        });
        chain.equate(b, c);
        let arrivals = [&chain, &join(["b", "d"], 2)];

        let made = recombine(&arrivals, 500, &mut Random::seed_from_u64(0));
        let tables = |query: &Query| -> String {
            query.relations.iter().map(|r| r.table.as_str()).collect()
        };
        assert!(made.iter().any(|query| tables(query) == "bda"));
        for query in made {
            assert!(query.relations.len() <= 3);
            assert_eq!(query.classes.len() + 1, query.relations.len());
        }
    }
}
