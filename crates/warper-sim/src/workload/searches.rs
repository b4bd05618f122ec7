//! Distance searches of `part`, joined with what the suppliers of those parts also supply.

use itertools::Itertools;
use rand::RngExt;
use warper_core::{ColumnRef, Featurizer, Filter, Point, Query, Random, Value};
use warper_paper::Sample;
use warper_vector::{Points, VectorColumn};

use super::{Case, Workload};

use crate::scenario::SearchKind;

/// Rows whose distances set a threshold. Arbitrary.
const SAMPLE_ROWS: f64 = 5000.0;

/// Items of a vector that become features. They only tell workloads apart, so a few will do.
const MAX_ITEMS: usize = 64;

/// The position of `p_size` in the table `part` of the vector data.
const SIZE: usize = 1;
/// TPC-H's sizes of parts run from 1 to this.
const MAX_SIZE: i128 = 50;

pub struct Searches {
    kind: SearchKind,
    column: VectorColumn,
    points: Points,
    sample: Sample,
}

fn items(points: &Points, row: usize) -> Vec<f32> {
    match points.get(row) {
        Point::Dense(items) => items.to_vec(),
        _ => Vec::new(),
    }
}

impl Searches {
    pub fn new(kind: SearchKind, column: VectorColumn, points: Points) -> Self {
        let sample = Sample::new(&points, SAMPLE_ROWS / points.len() as f64, 0);
        Self {
            kind,
            column,
            points,
            sample,
        }
    }
}

impl Workload for Searches {
    fn draw(&self, random: &mut Random) -> Case {
        let mut stored = || items(&self.points, random.random_range(self.points.all()));
        let mut vector = stored();
        if self.kind == SearchKind::Blends {
            vector
                .iter_mut()
                .zip(stored())
                .for_each(|(a, b)| *a = a.midpoint(b));
        }
        let point = Point::Dense(vector.as_slice().into());
        let exponents = if self.kind == SearchKind::Wide {
            -2.0..-1.0
        } else {
            -3.7..-2.0
        };
        let mut distances = self.sample.distances(&point).unwrap_or_else(|| vec![0.0]);
        let rank = 10_f64.powf(random.random_range(exponents)) * distances.len() as f64;
        let threshold = *distances
            .select_nth_unstable_by(rank as usize, f64::total_cmp)
            .1;

        // The search's selectivity decides whether the chain is best joined from one end or from
        // both.
        let largest = random.random_range(1..=MAX_SIZE / 2);
        let small = Filter::between(SIZE, Value::Int(1), Value::Int(largest));
        let mut query = self.column.search(point, threshold);
        for (table, filters) in [
            ("partsupp".into(), Vec::new()),
            ("partsupp".into(), Vec::new()),
            (self.column.table.clone(), vec![small]),
        ] {
            (query.relations).extend(Query::single(table, filters).relations);
        }
        // The part's key is the first column of both tables, and the supplier's the second.
        for (left, column) in [(0, 0), (1, 1), (2, 0)] {
            let [left, right] = [left, left + 1].map(|relation| ColumnRef { relation, column });
            query.equate(left, right);
        }
        let sql = format!(
            "SELECT count(*), sum(a.ps_availqty * q.p_size - b.ps_availqty * p.p_size) \
             FROM part p JOIN partsupp a ON p.p_partkey = a.ps_partkey \
             JOIN partsupp b ON a.ps_suppkey = b.ps_suppkey \
             JOIN part q ON b.ps_partkey = q.p_partkey \
             WHERE array_distance(p.p_vector, [{:e}]) <= {threshold:e} \
             AND q.p_size BETWEEN 1 AND {largest}",
            vector.iter().format(", ")
        );
        Case {
            query: Some(query),
            sql: Some(sql.into()),
        }
    }
}

/// A search as its threshold and its first items, scaled by the range of all items.
pub struct SearchFeatures {
    column: VectorColumn,
    items: usize,
    least: f32,
    range: f32,
    /// The longest distance within that range.
    diagonal: f32,
}

impl SearchFeatures {
    pub fn new(column: VectorColumn, points: &Points) -> Self {
        let all = points.all().flat_map(|row| items(points, row));
        let (least, most) = all.minmax().into_option().unwrap_or_default();
        let (width, range) = (
            points.width().unwrap_or(1),
            (most - least).max(f32::MIN_POSITIVE),
        );
        Self {
            column,
            items: width.min(MAX_ITEMS),
            least,
            range,
            diagonal: range * (width as f32).sqrt(),
        }
    }
}

impl Featurizer for SearchFeatures {
    fn width(&self) -> usize {
        1 + self.items
    }

    fn encode(&self, query: &Query, out: &mut [f32]) {
        if let Some(search) = self.column.as_search(query)
            && let Point::Dense(vector) = &search.point
        {
            out[0] = search.threshold as f32 / self.diagonal;
            for (feature, item) in out[1..].iter_mut().zip(vector.iter()) {
                *feature = (item - self.least) / self.range;
            }
        }
    }

    fn decode(&self, features: &[f32], like: &Query) -> Option<Query> {
        let Point::Dense(vector) = &self.column.as_search(like)?.point else {
            return None;
        };
        let decoded = features[1..]
            .iter()
            .map(|f| self.least + f.clamp(0.0, 1.0) * self.range);
        let vector = decoded
            .chain(vector.iter().skip(self.items).copied())
            .collect();
        let threshold = features[0].clamp(0.0, 1.0) * self.diagonal;
        Some(self.column.search(Point::Dense(vector), threshold.into()))
    }
}
