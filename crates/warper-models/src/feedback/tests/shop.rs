//! A small shop whose busy customers are its older ones, with queries on it and their true counts.

use std::ops::{Range, RangeBounds};

use rand::{RngExt, SeedableRng};
use warper_core::{
    ColumnRef, Estimator, Filter, Query, Random, Relation, RelationSet, Value, q_error,
};

use super::super::{Count, FeedbackLearner};

pub const CUSTOMERS: &str = "customers";
pub const ORDERS: &str = "orders";
pub const VISITS: &str = "visits";
const CUSTOMER_ROWS: usize = 400;
const KINDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// A customer's number, a measure from 0 to 1,000, and a kind.
type Row = [Value; 3];

pub struct Shop {
    tables: [(&'static str, Vec<Row>); 3],
    random: Random,
    /// Where the literals of ranges lie.
    pub literals: Range<i128>,
}

pub struct Accuracy {
    pub median: f64,
    pub coverage: f64,
}

impl Shop {
    pub fn new(seed: u64) -> Self {
        let mut shop = Self {
            tables: [CUSTOMERS, ORDERS, VISITS].map(|name| (name, Vec::new())),
            random: Random::seed_from_u64(seed),
            literals: 0..1000,
        };
        shop.tables[0].1 = (0..CUSTOMER_ROWS)
            .map(|id| {
                let youth = id as f64 / CUSTOMER_ROWS as f64;
                let age = shop.random.random::<f64>().powf(0.5 + youth);
                shop.row(id, age)
            })
            .collect();
        shop.fill(ORDERS, 6000, 2.0);
        shop.fill(VISITS, 4000, 1.0);
        shop
    }

    /// Replaces a table's rows. The larger `skew`, the more of its measures are small.
    pub fn fill(&mut self, table: &str, rows: usize, skew: f64) {
        let rows = (0..rows).map(|_| {
            let id = self.random.random::<f64>().powi(2) * CUSTOMER_ROWS as f64;
            let measure = self.random.random::<f64>().powf(skew);
            self.row(id as usize, measure)
        });
        let rows = rows.collect();
        self.tables.iter_mut().find(|t| t.0 == table).unwrap().1 = rows;
    }

    fn row(&mut self, id: usize, measure: f64) -> Row {
        let kind = self.random.random::<f64>().powi(2) * KINDS.len() as f64;
        [
            Value::Int(id as i128),
            Value::Int((measure * 1000.0) as i128),
            Value::Text(KINDS[kind as usize].into()),
        ]
    }

    pub fn declare(&self, learner: &mut FeedbackLearner) {
        for (name, rows) in &self.tables {
            learner.declare_rows(&(*name).into(), rows.len() as f64);
        }
    }

    /// A join of `tables` on the customer, with new literals.
    pub fn query(&mut self, tables: &[&str]) -> Query {
        let relations = tables.iter().map(|&table| Relation {
            table: table.into(),
            filters: self.filters(),
        });
        let mut query = Query {
            relations: relations.collect(),
            ..Query::default()
        };
        let key = |relation| ColumnRef {
            relation,
            column: 0,
        };
        (1..tables.len()).for_each(|relation| query.equate(key(0), key(relation)));
        query
    }

    fn filters(&mut self) -> Vec<Filter> {
        let [a, b] = [(); 2].map(|()| self.random.random_range(self.literals.clone()));
        let mut filters = Vec::new();
        if self.random.random_bool(0.8) {
            filters.push(Filter::between(
                1,
                Value::Int(a.min(b)),
                Value::Int(a.max(b)),
            ));
        }
        let kinds = KINDS.iter().filter(|_| self.random.random_bool(0.4));
        let values: Vec<_> = kinds.map(|&kind| Value::Text(kind.into())).collect();
        if !values.is_empty() && self.random.random_bool(0.5) {
            filters.push(Filter::In { column: 2, values });
        }
        filters
    }

    pub fn count(&self, query: &Query) -> f64 {
        let passes = |row: &Row, filter: &Filter| match filter {
            Filter::Range { column, low, high } => {
                (low.as_ref(), high.as_ref()).contains(&&row[*column])
            }
            Filter::In { column, values } => values.contains(&row[*column]),
            _ => unreachable!("the shop's queries have only ranges and sets"),
        };
        let mut joined = [1.0; CUSTOMER_ROWS];
        for Relation { table, filters } in &query.relations {
            let rows = &self
                .tables
                .iter()
                .find(|t| t.0 == table.as_str())
                .unwrap()
                .1;
            let mut own = [0.0; CUSTOMER_ROWS];
            for row in rows
                .iter()
                .filter(|row| filters.iter().all(|f| passes(row, f)))
            {
                own[row[0].as_f64().unwrap() as usize] += 1.0;
            }
            (joined.iter_mut().zip(own)).for_each(|(joined, own)| *joined *= own);
        }
        joined.iter().sum()
    }

    /// Shows `learner` the scans and joins of left-deep plans for new queries on `tables`.
    pub fn serve(&mut self, learner: &mut FeedbackLearner, tables: &[&str], queries: usize) {
        for _ in 0..queries {
            let query = self.query(tables);
            let joins = (2..=tables.len()).map(|length| (0..length).collect());
            for relations in query.all().map(RelationSet::of).chain(joins) {
                let subplan = query.restrict(relations);
                let count = Count::Exact(self.count(&subplan));
                learner.observe(subplan, count);
            }
        }
    }

    /// The published model's errors on new queries, all of which it must answer.
    pub fn accuracy(&mut self, learner: &FeedbackLearner, tables: &[&str]) -> Accuracy {
        const QUERIES: usize = 400;
        let (mut errors, mut held) = (Vec::new(), 0.0);
        for _ in 0..QUERIES {
            let query = self.query(tables);
            let (estimate, rows) = (
                learner.model().estimate(&query).unwrap(),
                self.count(&query),
            );
            errors.push(q_error(estimate.rows, rows, 1.0));
            held += f64::from((estimate.low..=estimate.high).contains(&rows));
        }
        errors.sort_by(f64::total_cmp);
        Accuracy {
            median: errors[QUERIES / 2],
            coverage: held / QUERIES as f64,
        }
    }
}
