use std::collections::BTreeSet;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;
use warper_core::{FeatureColumn, Filter, Random, Relation};

use super::{Case, Joins, Workload};
use crate::scenario::{Mixture, RangeMethod};
use crate::table::{Table, Tables};

/// The base of w2's logarithmic scale, and the rows that w4 spans. The paper gives neither.
const LOG_BASE: f64 = 1001.0;
const SPANNED_ROWS: usize = 3;

/// Rows tried in search of one with no NULL in the chosen columns. Arbitrary.
const ROW_DRAWS: usize = 8;

/// Conjunctions of ranges on each table of a join.
pub struct Ranges {
    mixture: Mixture,
    joins: Joins,
    clauses: [usize; 2],
    tables: Tables,
    /// Each filtered column, with the positions of its distinct values if w5 needs them.
    columns: Vec<(FeatureColumn, Vec<f64>)>,
}

impl Ranges {
    pub fn new<'a>(
        mixture: Mixture,
        joins: Joins,
        clauses: [usize; 2],
        columns: impl Iterator<Item = &'a FeatureColumn>,
        tables: &Tables,
    ) -> Self {
        let distinct = |column: &FeatureColumn| {
            if mixture.0.contains(&RangeMethod::AroundValue) {
                BTreeSet::from_iter(tables[&column.table].values(column.column).unique())
            } else {
                BTreeSet::new()
            }
        };
        let positions =
            |c: &FeatureColumn| distinct(c).iter().map(|v| c.domain.position(v)).collect();
        Self {
            columns: columns
                .map(|column| (column.clone(), positions(column)))
                .collect(),
            tables: tables.clone(),
            mixture,
            joins,
            clauses,
        }
    }

    fn filters(
        &self,
        relation: &Relation,
        method: RangeMethod,
        random: &mut Random,
    ) -> Vec<Filter> {
        let own: Vec<_> = self
            .columns
            .iter()
            .filter(|(c, _)| c.table == relation.table)
            .collect();
        let [fewest, most] = self.clauses.map(|clauses| clauses.min(own.len()));
        let count = random.random_range(fewest..=most);
        let mut chosen: Vec<_> = own.sample(random, count).copied().collect();
        chosen.sort_by_key(|(column, _)| column.column);
        let columns: Vec<_> = chosen.iter().map(|(column, _)| column).collect();
        let table = &self.tables[&relation.table];
        let rows = match method {
            RangeMethod::AroundRow => 1,
            RangeMethod::SpanOfRows => SPANNED_ROWS,
            _ => 0,
        };
        let rows: Vec<_> = (0..rows)
            .map(|_| random_row(table, &columns, random))
            .collect();
        let filter = |(i, (column, distinct)): (usize, &(FeatureColumn, Vec<f64>))| {
            let (u, v): (f64, f64) = random.random();
            let around = |centre: f64| (centre - v / 2.0, centre + v / 2.0);
            let logarithmic = |u: f64| (LOG_BASE.powf(u) - 1.0) / (LOG_BASE - 1.0);
            let (one, other) = match method {
                RangeMethod::Uniform => (u, v),
                RangeMethod::Logarithmic => (logarithmic(u), logarithmic(v)),
                RangeMethod::AroundRow => around(rows[0][i]),
                RangeMethod::SpanOfRows => (rows.iter()).fold((1.0, 0.0), |(min, max), row| {
                    (row[i].min(min), row[i].max(max))
                }),
                RangeMethod::AroundValue => around(distinct.choose(random).copied().unwrap_or(u)),
            };
            column.domain.filter(column.column, one, other)
        };
        chosen.into_iter().enumerate().map(filter).collect()
    }
}

/// Where a random row lies in `columns`. A NULL that cannot be avoided lies anywhere.
fn random_row(table: &Table, columns: &[&FeatureColumn], random: &mut Random) -> Vec<f64> {
    let mut positions = vec![None; columns.len()];
    for _ in 0..ROW_DRAWS {
        let row = table.random_row(random);
        for (position, column) in positions.iter_mut().zip(columns) {
            let value = row.and_then(|row| table.value(row, column.column));
            *position = value
                .map(|value| column.domain.position(&value))
                .or(*position);
        }
        if row.is_none_or(|row| columns.iter().all(|c| table.value(row, c.column).is_some())) {
            break;
        }
    }
    positions
        .into_iter()
        .map(|position| position.unwrap_or_else(|| random.random()))
        .collect()
}

impl Workload for Ranges {
    fn draw(&self, random: &mut Random) -> Case {
        let method = self.mixture.0[random.random_range(0..self.mixture.0.len())];
        let mut query = self.joins.draw(random);
        for relation in &mut query.relations {
            relation.filters = self.filters(relation, method, random);
        }
        query.into()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{Float64Array, RecordBatch};
    use rand::SeedableRng;
    use warper_core::Query;

    use super::*;

    /// The mean bounds of a workload on a column that is nearly always 0.3, and once 0 and 1.
    fn mean_bounds(name: &str) -> (f64, f64) {
        let values = Float64Array::from_iter_values([0.0, 1.0].into_iter().chain([0.3; 5000]));
        let batch = RecordBatch::try_from_iter([("x", Arc::new(values) as _)]).unwrap();
        let table = Table::new("t".into(), batch.schema(), vec![batch]);
        let column = table.feature(0).unwrap();
        let alone = Joins::Always(Query::single("t".into(), Vec::new()));
        let tables = Tables::from_iter([table]);
        let ranges = Ranges::new(
            name.parse().unwrap(),
            alone,
            [2, 6],
            [&column].into_iter(),
            &tables,
        );
        let mut random = Random::seed_from_u64(0);
        let spans = (0..4000).map(|_| {
            column
                .domain
                .span(&ranges.draw(&mut random).query.unwrap().relations[0].filters[0])
        });
        spans.flatten().fold((0.0, 0.0), |sum, span| {
            (sum.0 + span.0 / 4000.0, sum.1 + span.1 / 4000.0)
        })
    }

    #[test]
    fn each_workload_has_the_mean_that_its_definition_gives() {
        let expected = [
            ("w1", 0.333, 0.667),
            ("w2", 0.041, 0.247),
            ("w3", 0.09, 0.55),
            ("w4", 0.3, 0.3),
            ("w5", 0.28, 0.6),
            ("w14", 0.317, 0.483),
        ];
        for (name, low, high) in expected {
            let mean = mean_bounds(name);
            assert!(
                (mean.0 - low).abs() < 0.02 && (mean.1 - high).abs() < 0.02,
                "{name}: {mean:?}"
            );
        }
    }
}
