//! A model of the data that is learned from counts alone: a sum of components, each of which
//! treats the columns as independent. Unlike a model of queries, it carries over to other
//! workloads, and a few new counts move it to new data.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use rand::RngExt;

use crate::{
    ColumnRef, Estimate, Estimator, Example, Filter, Query, Random, Source, THETA, TableId, Value,
    fingerprint, log_rows,
};

/// Enough components for the main correlations. A single one would treat all columns as
/// independent.
const COMPONENTS: usize = 8;

/// The bins per column, each with an equal share of the column's literals. One more bin holds
/// NULLs.
const BINS: usize = 32;

const BATCH: usize = 32;

/// Adam's initial learning rate, in logits. It falls to zero by the last step.
const LEARNING_RATE: f32 = 0.06;

/// How strongly bins are pulled towards their earlier values, as a weight in examples. A few counts
/// of changed data would otherwise overfit them.
const PRIOR: f32 = 0.1;

/// Below this error in the log count, the loss is squared and not absolute. Arbitrary.
const SMALL_ERROR: f32 = 0.2;

/// One number for each component.
type PerComponent = [f32; COMPONENTS];

#[derive(Clone)]
pub struct Mixture {
    /// Each column's first bin in `logits`, and its sorted literals.
    columns: BTreeMap<(TableId, usize), (usize, Vec<Value>)>,
    /// Each join shape's place in `logits`.
    shapes: BTreeMap<u64, usize>,
    /// The bins of all columns, and then the log size of each shape.
    logits: Vec<PerComponent>,
    /// `logits` as shares of a column's rows, and as numbers of rows.
    masses: Vec<PerComponent>,
}

/// A query, as its shape's place and the covered bins of each clause.
struct BinnedQuery {
    shape: usize,
    clauses: Vec<Vec<(usize, f32)>>,
}

impl Mixture {
    /// An untrained mixture for the shapes of `counted`, with bins for the literals of `queries`.
    pub fn new<'a>(
        counted: impl Iterator<Item = &'a Example>,
        queries: impl Iterator<Item = &'a Query>,
        random: &mut Random,
    ) -> Self {
        let mut columns = BTreeMap::<_, (usize, Vec<Value>)>::new();
        for relation in queries.flat_map(|query| &query.relations) {
            for filter in &relation.filters {
                if let Filter::Range { column, .. } = filter {
                    let seen = columns.entry((relation.table.clone(), *column));
                    seen.or_default().1.extend(filter.literals().cloned());
                }
            }
        }
        let mut logits = Vec::<PerComponent>::new();
        for (first, literals) in columns.values_mut() {
            *first = logits.len();
            literals.sort_unstable();
            // Components start unequal, since equal ones would get equal gradients and stay equal.
            let uneven = |_| std::array::from_fn(|_| random.random_range(-0.5..0.5));
            logits.extend((0..=BINS).map(uneven));
        }
        let mut shapes = BTreeMap::new();
        for example in counted {
            let place = *shapes.entry(shape(&example.query)).or_insert(logits.len());
            logits.resize(logits.len().max(place + 1), [0.0; COMPONENTS]);
            let size = log_rows(example.rows) - (COMPONENTS as f32).ln();
            logits[place] = [logits[place][0].max(size); COMPONENTS];
        }
        let mut mixture = Self {
            columns,
            shapes,
            masses: logits.clone(),
            logits,
        };
        mixture.normalise();
        mixture
    }

    /// Takes `steps` of Adam towards the counts of `examples`.
    pub fn fit(&mut self, examples: &[&Example], steps: usize, random: &mut Random) {
        let placed = |e: &&Example| Some((self.place(&e.query)?, log_rows(e.rows)));
        let examples: Vec<_> = examples.iter().filter_map(placed).collect();
        if examples.is_empty() {
            return;
        }
        let mut moments = vec![(0.0, 0.0); self.logits.len() * COMPONENTS];
        let bins = self.logits[..self.columns.len() * (BINS + 1)].to_vec();
        let pull = PRIOR / examples.len() as f32;
        for step in 1..=steps {
            let batch = (0..BATCH).map(|_| &examples[random.random_range(0..examples.len())]);
            let mut gradient = self.gradient(batch);
            for ((slope, now), start) in gradient.iter_mut().zip(&self.logits).zip(&bins) {
                add(slope, zip(*now, *start, |now, start| now - start), pull);
            }
            let rate = LEARNING_RATE * (1.0 - step as f32 / steps as f32);
            let seen = 1.0 - 0.99f32.powi(step as i32);
            let logits = self.logits.as_flattened_mut().iter_mut();
            for ((logit, slope), (mean, square)) in
                logits.zip(gradient.as_flattened()).zip(&mut moments)
            {
                // The floor keeps an unused bin's moments from becoming slow subnormal floats.
                *mean = 0.9 * *mean + 0.1 * slope + 1e-20;
                *square = 0.99 * *square + 0.01 * slope * slope + 1e-20;
                *logit -= rate * *mean / ((*square / seen).sqrt() + 1e-4);
            }
            self.normalise();
        }
    }

    /// The gradient of the mean error in the log count, with respect to `logits`.
    fn gradient<'a>(
        &self,
        batch: impl Iterator<Item = &'a (BinnedQuery, f32)>,
    ) -> Vec<PerComponent> {
        let mut gradient = vec![[0.0; COMPONENTS]; self.logits.len()];
        for (placed, truth) in batch {
            let parts = self.rows(placed);
            let rows = parts.iter().sum::<f32>().max(f32::EPSILON);
            if rows <= THETA as f32 && *truth <= log_rows(THETA) {
                continue;
            }
            let slope = ((rows.ln() - truth) / SMALL_ERROR).clamp(-1.0, 1.0) / BATCH as f32;
            let blame = parts.map(|part| slope * part / rows);
            add(&mut gradient[placed.shape], blame, 1.0);
            for clause in &placed.clauses {
                let per_share = zip(blame, self.share(clause), |blame, share| blame / share);
                for &(bin, covered) in clause {
                    add(&mut gradient[bin], per_share, covered);
                }
            }
        }
        // Backpropagate through each column's softmax.
        for &(first, _) in self.columns.values() {
            let bins = first..=first + BINS;
            let mut mean = [0.0; COMPONENTS];
            for bin in bins.clone() {
                gradient[bin] = zip(gradient[bin], self.masses[bin], |g, mass| g * mass);
                add(&mut mean, gradient[bin], 1.0);
            }
            for bin in bins {
                let shared = zip(mean, self.masses[bin], |mean, mass| mean * mass);
                add(&mut gradient[bin], shared, -1.0);
            }
        }
        gradient
    }

    fn normalise(&mut self) {
        for (mass, logit) in self.masses.iter_mut().zip(&self.logits) {
            *mass = logit.map(f32::exp);
        }
        for &(first, _) in self.columns.values() {
            let bins = &mut self.masses[first..=first + BINS];
            let mut total = [0.0; COMPONENTS];
            bins.iter().for_each(|bin| add(&mut total, *bin, 1.0));
            for bin in bins {
                *bin = zip(*bin, total, |mass, total| mass / total);
            }
        }
    }

    /// Maps `query` to bins. `None` if its join shape or a column is unknown, or if it has any
    /// condition other than ranges and join keys.
    fn place(&self, query: &Query) -> Option<BinnedQuery> {
        let mut clauses = Vec::new();
        for relation in &query.relations {
            for filter in &relation.filters {
                let Filter::Range { column, low, high } = filter else {
                    return None;
                };
                let (first, literals) = self.columns.get(&(relation.table.clone(), *column))?;
                let (low, high) = (edge(literals, low, false), edge(literals, high, true));
                let covered = |bin: usize| high.min(bin as f32 + 1.0) - low.max(bin as f32);
                let bins = (0..BINS).map(|bin| (first + bin, covered(bin)));
                clauses.push(bins.filter(|(_, covered)| *covered > 0.0).collect());
            }
        }
        let shape = *self.shapes.get(&shape(query))?;
        (query.residuals.is_empty()).then_some(BinnedQuery { shape, clauses })
    }

    /// The share of each component's rows that a clause lets through.
    fn share(&self, clause: &[(usize, f32)]) -> PerComponent {
        let mut share = [1e-9; COMPONENTS];
        for &(bin, covered) in clause {
            add(&mut share, self.masses[bin], covered);
        }
        share
    }

    fn rows(&self, placed: &BinnedQuery) -> PerComponent {
        let shares = placed.clauses.iter().map(|clause| self.share(clause));
        shares.fold(self.masses[placed.shape], |rows, share| {
            zip(rows, share, |rows, share| rows * share)
        })
    }
}

impl Estimator for Mixture {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let rows: f32 = self.rows(&self.place(query)?).iter().sum();
        Estimate::point(rows.into(), Source::Model).checked()
    }
}

/// A hash of a query's tables and join keys, which does not depend on the order of the tables.
fn shape(query: &Query) -> u64 {
    let mut order = Vec::from_iter(query.all());
    order.sort_by_key(|relation| &query.relations[*relation].table);
    let key = |key: &ColumnRef| (order.iter().position(|r| *r == key.relation), key.column);
    let class = |class: &Vec<ColumnRef>| BTreeSet::from_iter(class.iter().map(key));
    let tables = Vec::from_iter(order.iter().map(|r| &query.relations[*r].table));
    fingerprint(&(tables, BTreeSet::from_iter(query.classes.iter().map(class))))
}

/// Where a bound lies among the bins. A literal that recurs takes up room, so that a range of one
/// value is not empty.
fn edge(literals: &[Value], bound: &Bound<Value>, is_high: bool) -> f32 {
    let (Bound::Included(value) | Bound::Excluded(value)) = bound else {
        return if is_high { BINS as f32 } else { 0.0 };
    };
    let past_equals = matches!(bound, Bound::Included(_)) == is_high;
    let rank = literals.partition_point(|other| other < value || past_equals && other == value);
    BINS as f32 * (rank + 1) as f32 / (literals.len() + 2) as f32
}

fn add(sum: &mut PerComponent, term: PerComponent, factor: f32) {
    *sum = zip(*sum, term, |sum, term| sum + factor * term);
}

fn zip(a: PerComponent, b: PerComponent, combine: impl Fn(f32, f32) -> f32) -> PerComponent {
    std::array::from_fn(|lane| combine(a[lane], b[lane]))
}
