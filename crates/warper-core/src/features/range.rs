use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Domain, Featurizer};
use crate::{Filter, Query, TableId, Value, fingerprint};

/// The most columns that are inferred from a workload. Arbitrary; it bounds the networks' width.
const INFERRED_COLUMNS: usize = 48;

/// Tables, join keys and other conditions are hashed into this many flags. Arbitrary.
const SHAPE_FLAGS: usize = 32;

/// A column that queries filter on.
#[derive(Clone, Debug, PartialEq)]
pub struct FeatureColumn {
    /// Its table.
    pub table: TableId,
    /// Its position in the table's schema.
    pub column: usize,
    /// Its values.
    pub domain: Domain,
}

/// The features of the paper's LM (lightweight) models: how much of each column a query cuts off
/// below and above.
///
/// A column with no filter gives two zeros. For joins, flags for the query's shape follow.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeFeaturizer {
    columns: Vec<FeatureColumn>,
    flags: usize,
}

impl RangeFeaturizer {
    /// Features for queries on `columns`, which may be of several tables.
    pub fn new(columns: Vec<FeatureColumn>) -> Self {
        let one_table =
            (columns.first()).is_some_and(|a| columns.iter().all(|b| a.table == b.table));
        let flags = if one_table { 0 } else { SHAPE_FLAGS };
        Self { columns, flags }
    }

    /// Features for the columns that `queries` filter most, scaled by the literals that they use.
    pub fn infer<'a>(queries: impl IntoIterator<Item = &'a Query>) -> Self {
        let mut literals = BTreeMap::<_, Vec<Value>>::new();
        for relation in queries.into_iter().flat_map(|query| &query.relations) {
            for filter in &relation.filters {
                if let [column] = filter.columns() {
                    let seen = literals.entry((&relation.table, *column)).or_default();
                    let ends = [filter.literals().min(), filter.literals().max()];
                    seen.extend(ends.into_iter().flatten().cloned());
                }
            }
        }
        let mut literals: Vec<_> = literals.into_iter().collect();
        literals.sort_by_key(|(_, values)| Reverse(values.len()));
        let columns = literals
            .into_iter()
            .filter_map(|((table, column), values)| {
                Some(FeatureColumn {
                    table: table.clone(),
                    column,
                    domain: Domain::of(values)?,
                })
            });
        Self {
            columns: columns.take(INFERRED_COLUMNS).collect(),
            flags: SHAPE_FLAGS,
        }
    }

    /// The columns, in the order of their features.
    pub fn columns(&self) -> &[FeatureColumn] {
        &self.columns
    }

    /// Which of [`Self::columns`] a range or set filter is on, and the positions that it spans.
    pub fn locate(&self, table: &TableId, filter: &Filter) -> Option<(usize, (f64, f64))> {
        let matches = |c: &FeatureColumn| filter.columns() == [c.column] && c.table == *table;
        let slot = self.columns.iter().position(matches)?;
        Some((slot, self.columns[slot].domain.span(filter)?))
    }
}

impl Featurizer for RangeFeaturizer {
    fn width(&self) -> usize {
        2 * self.columns.len() + self.flags
    }

    fn encode(&self, query: &Query, out: &mut [f32]) {
        let (cuts, flags) = out.split_at_mut(2 * self.columns.len());
        let mut flag = |table: &TableId, columns: &[usize]| {
            if !flags.is_empty() {
                flags[fingerprint(&(table, columns)) as usize % SHAPE_FLAGS] = 1.0;
            }
        };
        for relation in &query.relations {
            flag(&relation.table, &[]);
            for filter in &relation.filters {
                let Some((slot, (low, high))) = self.locate(&relation.table, filter) else {
                    flag(&relation.table, filter.columns());
                    continue;
                };
                cuts[2 * slot] = cuts[2 * slot].max(low as f32);
                cuts[2 * slot + 1] = cuts[2 * slot + 1].max(1.0 - high as f32);
            }
        }
        for key in query.classes.iter().flatten() {
            flag(&query.relations[key.relation].table, &[key.column]);
        }
    }

    /// Each table gets as many ranges as it has in `like`, on the columns that are cut most:
    /// a generator's small errors on the other columns would empty the result.
    fn decode(&self, features: &[f32], like: &Query) -> Option<Query> {
        if !features.iter().all(|feature| feature.is_finite()) {
            return None;
        }
        let mut query = like.clone();
        for relation in &mut query.relations {
            let table = &relation.table;
            let is_range = |filter: &mut Filter| {
                matches!(filter, Filter::Range { .. }) && self.locate(table, filter).is_some()
            };
            let ranges = relation.filters.extract_if(.., is_range).count();
            let columns = self.columns.iter().zip(features.chunks_exact(2));
            let mut cuts: Vec<_> = columns.filter(|(c, _)| c.table == *table).collect();
            let depth = |cut: &[f32]| cut[0].max(0.0) + cut[1].max(0.0);
            cuts.sort_by(|a, b| depth(b.1).total_cmp(&depth(a.1)));
            cuts.truncate(ranges);
            cuts.sort_by_key(|(c, _)| c.column);
            relation.filters.extend(cuts.into_iter().map(|(c, cut)| {
                (c.domain).filter(c.column, f64::from(cut[0]), 1.0 - f64::from(cut[1]))
            }));
        }
        Some(query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(ranges: &[(usize, i128, i128)]) -> Query {
        let range = |&(c, low, high): &_| Filter::between(c, Value::Int(low), Value::Int(high));
        Query::single("t".into(), ranges.iter().map(range).collect())
    }

    #[test]
    fn decoding_undoes_encoding_and_ignores_faint_cuts() {
        let seen = [query(&[(0, 0, 100), (1, -50, 50), (2, 0, 9)])];
        let featurizer = RangeFeaturizer::infer(&seen);
        let original = query(&[(0, 20, 70), (2, 3, 3)]);
        let mut features = featurizer.features(&original);
        features[2] = 0.02;
        let like = query(&[(0, 1, 2), (1, 1, 2)]);
        assert_eq!(featurizer.decode(&features, &like), Some(original));
    }

    #[test]
    fn decoded_bounds_are_ordered_and_inside_the_domain() {
        let like = query(&[(0, 0, 100)]);
        let featurizer = RangeFeaturizer::infer([&like]);
        let mut features = vec![0.0; featurizer.width()];
        features[..2].copy_from_slice(&[7.0, 0.6]);
        assert_eq!(
            featurizer.decode(&features, &like),
            Some(query(&[(0, 40, 100)]))
        );
    }
}
