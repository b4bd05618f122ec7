//! Estimates joins by the algorithm of `join::count`, with sampled rows in place of rows and bins
//! in place of keys. A subtree's report (its rows in each bin) is cached, so the many sub-plans of
//! one query share most of their work.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::rc::Rc;

use arrow::array::UInt32Array;
use foldhash::{HashMap, HashMapExt};
use itertools::izip;
use warper_core::{Estimate, Estimator, Query, RelationSet, Residual, Source, Subplans};

use super::key::KeySketch;
use super::opaque;
use super::selection::FilteredSample;
use super::sketches::Sketches;
use crate::join::{JoinGraph, mix};
use crate::row_filter;

/// The variance of a log count that each filtered table adds to a join, because filters of
/// different tables can favour the same keys of a bin. Set so that 90% ranges cover 90%.
const CORRELATION_VARIANCE: f64 = 0.006;

/// The variance that is added by each equality or other condition that is assumed to be independent
/// of the rest.
const INDEPENDENCE_VARIANCE: f64 = 0.25;

/// Combinations of sampled rows on which a residual condition is tried, if it is cheap.
const RESIDUAL_TRIALS: usize = 4096;

/// Sampled rows that one query may visit: about 10 ms. Past it, filters and other keys are taken
/// to be independent of each other.
const ROW_BUDGET: usize = 6_000_000;

impl Estimator for Sketches {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        QuerySketch::new(self, query).estimate(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let mut sketch = QuerySketch::new(self, query);
        Box::new(move |relations| sketch.estimate(relations))
    }
}

/// Estimates the sub-plans of one query.
struct QuerySketch<'a> {
    sketches: &'a Sketches,
    query: &'a Query,
    graph: JoinGraph<'a>,
    selections: Vec<OnceCell<Option<FilteredSample<'a>>>>,
    residuals: Vec<OnceCell<Option<(f64, f64)>>>,
    /// The reports computed so far. The map's key is the relation, the position of its join key in
    /// its sketch, and the relations that are joined below it on other keys.
    reports: HashMap<(usize, usize, RelationSet), Rc<BinCounts>>,
    rows_visited: usize,
}

/// The rows that a subtree has in each bin of one key.
#[derive(Clone)]
struct BinCounts {
    rows: Vec<f64>,
    /// For each bin, the variance of the logarithm of its rows.
    bin_variance: Vec<f64>,
    /// The variance that all bins share.
    variance: f64,
}

impl BinCounts {
    /// The sum of the bins, each times its factor, and the variance of its logarithm.
    fn total(&self, factors: impl Iterator<Item = f64>) -> (f64, f64) {
        let (mut sum, mut spread) = (0.0, 0.0);
        for (rows, variance, factor) in izip!(&self.rows, &self.bin_variance, factors) {
            sum += rows * factor;
            spread += (rows * factor).powi(2) * variance;
        }
        let relative = spread / (sum * sum).max(f64::MIN_POSITIVE);
        (sum, self.variance + relative.ln_1p())
    }
}

/// A join tree whose keys all have bins.
struct BinnedTree {
    edges: Vec<Edge>,
    below: [RelationSet; RelationSet::CAPACITY],
}

/// The keys are positions in the sketches of the two tables.
#[derive(Clone, Copy)]
struct Edge {
    child: usize,
    child_key: usize,
    parent: usize,
    parent_key: usize,
}

impl<'a> QuerySketch<'a> {
    pub fn new(sketches: &'a Sketches, query: &'a Query) -> Self {
        Self {
            sketches,
            query,
            graph: JoinGraph::new(query),
            selections: query.relations.iter().map(|_| OnceCell::new()).collect(),
            residuals: query.residuals.iter().map(|_| OnceCell::new()).collect(),
            reports: HashMap::new(),
            rows_visited: 0,
        }
    }

    pub fn estimate(&mut self, relations: RelationSet) -> Option<Estimate> {
        let (mut rows, mut variance) = (1.0, 0.0);
        for relation in relations {
            let selection = self.selection(relation)?;
            variance += selection.scaling.thinning_variance;
            if selection.hits.is_some() && relations.len() > 1 {
                variance += CORRELATION_VARIANCE;
            }
        }
        let mut left = relations;
        // Choosing roots in a fixed order makes different sub-plans ask for the same reports.
        while let Some(root) = left.min_by_key(|&r| Reverse(self.graph.neighbours(r).len())) {
            let (connected, more_rows, more_variance) = self.connected(root, left)?;
            (rows, variance) = (rows * more_rows, variance + more_variance);
            left = left - connected;
        }
        for (at, residual) in self.query.residuals.iter().enumerate() {
            if relations.covers(residual.relations()) {
                let (share, more) =
                    (*self.residuals[at].get_or_init(|| self.residual_share(residual)))?;
                rows *= share;
                variance += INDEPENDENCE_VARIANCE + more;
            }
        }
        Some(Estimate::log_normal(rows, variance.sqrt(), Source::Sketch))
    }

    fn selection(&self, relation: usize) -> Option<&FilteredSample<'a>> {
        let selection = self.selections[relation].get_or_init(|| {
            let relation = &self.query.relations[relation];
            FilteredSample::new(self.sketches.table(&relation.table)?, &relation.filters)
        });
        selection.as_ref()
    }

    fn key(&self, relation: usize, key: usize) -> Option<&'a KeySketch> {
        self.selection(relation)?.table.keys.get(key)
    }

    /// The relations that `root` reaches, the rows of their join, and the variance of its
    /// logarithm.
    fn connected(&mut self, root: usize, within: RelationSet) -> Option<(RelationSet, f64, f64)> {
        let tree = self.graph.tree(root, within);
        let (mut rows, mut variance) = (1.0, 0.0);
        for (class, missing) in self.graph.unenforced(&tree) {
            let members = self.query.classes[class].iter();
            let members = members.filter(|c| tree.relations.contains(c.relation));
            let distinct = members.map(|c| self.selection(c.relation)?.table.distinct(c.column));
            rows /= distinct.flatten().fold(1.0, f64::max).powi(missing as i32);
            variance += INDEPENDENCE_VARIANCE * missing as f64;
        }

        // An edge without bins cuts the tree, and the parts are joined by distinct counts.
        let mut binned = BinnedTree {
            edges: Vec::with_capacity(tree.edges.len()),
            below: std::array::from_fn(RelationSet::of),
        };
        let mut roots = RelationSet::of(root);
        for &(child, parent) in tree.edges.iter().rev() {
            if let Some(edge) = self.binned_edge(child, parent) {
                binned.edges.push(edge);
                let subtree = binned.below[child];
                binned.below[parent] |= subtree;
            } else {
                roots |= RelationSet::of(child);
                rows /= self
                    .distinct(child, parent)?
                    .max(self.distinct(parent, child)?);
                variance += INDEPENDENCE_VARIANCE;
            }
        }
        for root in roots {
            let keys = binned.edges.iter().filter(|edge| edge.parent == root);
            let keys = keys.map(|edge| edge.parent_key);
            let uses = |key: &usize| keys.clone().filter(|other| other == key).count();
            let (more_rows, more_variance) = match keys.clone().max_by_key(|k| (uses(k), *k)) {
                Some(key) => self
                    .report(&binned, root, key)?
                    .total(std::iter::repeat(1.0)),
                None => self
                    .selection(root)
                    .map(|own| (own.scaling.rows, own.scaling.variance))?,
            };
            (rows, variance) = (rows * more_rows, variance + more_variance);
        }
        Some((tree.relations, rows, variance))
    }

    fn binned_edge(&self, child: usize, parent: usize) -> Option<Edge> {
        let find = |from, to| {
            let columns = &self.graph.link(from, to).columns;
            let mut keys = self.selection(from)?.table.keys.iter().enumerate();
            keys.find(|(_, key)| key.columns == *columns)
        };
        let ((child_key, own), (parent_key, other)) = (find(child, parent)?, find(parent, child)?);
        own.is_binned_with(other).then_some(Edge {
            child,
            child_key,
            parent,
            parent_key,
        })
    }

    /// The number of distinct values in the key by which `from` joins `to`.
    fn distinct(&self, from: usize, to: usize) -> Option<f64> {
        let table = self.selection(from)?.table;
        let columns = self.graph.link(from, to).columns.iter();
        let combinations: Option<f64> = columns.map(|&at| table.distinct(at)).product();
        Some(combinations?.min(table.rows).max(1.0))
    }

    /// The rows of `relation`'s subtree in each bin of its `key`.
    fn report(&mut self, tree: &BinnedTree, relation: usize, key: usize) -> Option<Rc<BinCounts>> {
        let children = tree.edges.iter().filter(|edge| edge.parent == relation);
        let on_other_keys = children.clone().filter(|edge| edge.parent_key != key);
        let below = on_other_keys.clone().map(|edge| tree.below[edge.child]);
        let slot = (relation, key, below.fold(RelationSet::EMPTY, |a, b| a | b));
        let mut report = match self.reports.get(&slot) {
            Some(report) => Rc::clone(report),
            None => {
                let reports = on_other_keys.map(|edge| {
                    let report = self.report(tree, edge.child, edge.child_key)?;
                    Some((edge.parent_key, report))
                });
                let reports: Vec<_> = reports.collect::<Option<_>>()?;
                let report = Rc::new(self.sum_sample(relation, key, &reports)?);
                self.reports.insert(slot, Rc::clone(&report));
                report
            }
        };
        // Children on the same key multiply bin by bin, with no need for the sample.
        let per_key = &self.key(relation, key)?.per_key;
        for edge in children.filter(|edge| edge.parent_key == key) {
            let child = self.report(tree, edge.child, edge.child_key)?;
            let own = Rc::make_mut(&mut report);
            for (rows, more, &per_key) in izip!(&mut own.rows, &child.rows, per_key) {
                *rows *= more * f64::from(per_key);
            }
            izip!(&mut own.bin_variance, &child.bin_variance).for_each(|(own, more)| *own += more);
            own.variance += child.variance;
        }
        Some(report)
    }

    /// Sums the sampled rows of `relation` by bin, each times its partners in `children`.
    fn sum_sample(
        &mut self,
        relation: usize,
        key: usize,
        children: &[(usize, Rc<BinCounts>)],
    ) -> Option<BinCounts> {
        let table = self.selection(relation)?.table;
        let mut partners: Vec<(&[u16], Vec<f64>)> = Vec::new();
        let (mut mean_partners, mut variance) = (1.0, 0.0);
        for (child_key, child) in children {
            let via = self.key(relation, *child_key)?;
            let per_key = via.per_key.iter().map(|&share| f64::from(share));
            let degrees = izip!(&via.rows, per_key.clone()).map(|(&n, k)| f64::from(n) * k);
            let (joined, more_variance) = child.total(degrees);
            mean_partners *= joined / table.rows.max(1.0);
            variance += more_variance;
            partners.push((
                &via.bins,
                izip!(&child.rows, per_key).map(|(n, k)| n * k).collect(),
            ));
        }
        if !children.is_empty() && self.rows_visited > ROW_BUDGET {
            let alone = BinnedTree {
                edges: Vec::new(),
                below: [RelationSet::EMPTY; RelationSet::CAPACITY],
            };
            let mut report = Rc::unwrap_or_clone(self.report(&alone, relation, key)?);
            report.rows.iter_mut().for_each(|n| *n *= mean_partners);
            report.variance += variance + INDEPENDENCE_VARIANCE;
            return Some(report);
        }

        let (selection, key) = (self.selection(relation)?, self.key(relation, key)?);
        let mut report = sum_by_bin(selection, key, &partners, mean_partners);
        report.variance += variance;
        let hits = selection
            .hits
            .as_ref()
            .map_or(table.weights.len(), Vec::len);
        self.rows_visited += hits * (1 + children.len());
        Some(report)
    }

    /// The share of combinations of passing rows for which a residual condition holds, and the
    /// variance that comes from trying fewer of them than usual.
    fn residual_share(&self, residual: &Residual) -> Option<(f64, f64)> {
        let condition = residual.opaque()?;
        let filter = row_filter(condition).ok()?;
        let columns = condition.columns.iter();
        let widths = columns.map(|c| self.selection(c.relation)?.table.width(c.column));
        let nanos = filter.nanos_per_row(&widths.collect::<Option<Vec<_>>>()?);
        let sizes = residual
            .relations()
            .filter_map(|r| Some(self.selection(r)?.scaling.rows));
        // Without join keys, the condition is evaluated on every combination of rows. With keys,
        // assume as few evaluations as the smallest relation has rows.
        let reaching = if self.query.classes.is_empty() {
            sizes.product()
        } else {
            sizes.reduce(f64::min).unwrap_or(0.0)
        };
        let trials = opaque::affordable_rows(nanos, reaching, self.residuals.len());
        let trials = trials.min(RESIDUAL_TRIALS);

        let columns = condition.columns.iter().map(|column| {
            let selection = self.selection(column.relation)?;
            let rows = draw_rows(selection, column.relation as u64)?.slice(0, trials);
            opaque::values(selection.table, column.column, Some(&rows))
        });
        let passing = opaque::evaluate(filter, &columns.collect::<Option<Vec<_>>>()?, trials)?;
        let hits = (passing.count_set_bits() as f64).max(0.5);
        let untried = 1.0 - trials as f64 / RESIDUAL_TRIALS as f64;
        Some((hits / trials.max(1) as f64, untried / hits))
    }
}

fn sum_by_bin(
    selection: &FilteredSample,
    key: &KeySketch,
    partners: &[(&[u16], Vec<f64>)],
    mean_partners: f64,
) -> BinCounts {
    let bins = key.rows.len();
    if selection.hits.is_none() && partners.is_empty() {
        return BinCounts {
            rows: key.rows.iter().map(|&rows| rows.into()).collect(),
            bin_variance: vec![0.0; bins],
            variance: 0.0,
        };
    }
    let sums = match &selection.hits {
        Some(hits) => sum_rows(hits.iter().map(|&row| row as usize), key, partners),
        None => sum_rows(0..key.bins.len(), key, partners),
    };

    let mean = key.family_means(sums.iter().map(|sum| sum[0]));
    let scaling = selection.scaling;
    let spread = scaling.spread * mean_partners;
    let (rows, bin_variance) = (0..bins)
        .map(|bin| {
            let borrowed = f64::from(key.borrowed[bin]) * mean(bin);
            let seen = sums[bin][0] + borrowed;
            let rows = seen * scaling.scale + f64::from(key.unsampled[bin]) * spread;
            let square = sums[bin][1] + borrowed * mean_partners;
            let scatter = square / (seen * seen).max(f64::MIN_POSITIVE);
            let scatter = (scatter - f64::from(key.rows[bin].max(1.0)).recip()).max(0.0);
            (
                rows,
                (scatter * f64::from(key.noise[bin])).min(MAX_BIN_VARIANCE),
            )
        })
        .unzip();
    BinCounts {
        rows,
        bin_variance,
        variance: scaling.variance * scaling.spread * selection.table.rows / scaling.rows.max(1.0),
    }
}

/// For each bin, the weighted sum of the partners of its `rows`, and of their squares.
fn sum_rows(
    rows: impl Iterator<Item = usize>,
    key: &KeySketch,
    partners: &[(&[u16], Vec<f64>)],
) -> Vec<[f64; 2]> {
    let of = |(bins, each): &(&[u16], Vec<f64>), row: usize| each[usize::from(bins[row])];
    // Most of an estimate's time is spent here, so the usual cases have no inner loop.
    match partners {
        [] => sum_values(rows, key, |_| 1.0),
        [only] => sum_values(rows, key, |row| of(only, row)),
        [first, second] => sum_values(rows, key, |row| of(first, row) * of(second, row)),
        all => sum_values(rows, key, |row| {
            all.iter().map(|own| of(own, row)).product()
        }),
    }
}

fn sum_values(
    rows: impl Iterator<Item = usize>,
    key: &KeySketch,
    value_of: impl Fn(usize) -> f64,
) -> Vec<[f64; 2]> {
    // Neighbouring rows often share a bin. With a single sum, each would wait for the one before.
    const LANES: usize = 4;
    let mut sums = vec![[[0.0f64; 2]; LANES]; key.rows.len()];
    let (bins, weights) = (&key.bins[..], &key.weights[..key.bins.len()]);
    for (turn, row) in rows.enumerate() {
        let value = value_of(row);
        let weighted = value * f64::from(weights[row]);
        let sum = &mut sums[usize::from(bins[row])][turn % LANES];
        *sum = [sum[0] + weighted, sum[1] + weighted * value];
    }
    let total = |lanes: [[f64; 2]; LANES]| [0, 1].map(|at| lanes.iter().map(|own| own[at]).sum());
    sums.into_iter().map(total).collect()
}

/// A bin with no hit could hold anything; this keeps it from deciding the whole range.
const MAX_BIN_VARIANCE: f64 = 16.0;

/// Sampled rows that pass, drawn by weight and shuffled differently for each `seed`.
fn draw_rows(selection: &FilteredSample, seed: u64) -> Option<UInt32Array> {
    let weights = &selection.table.weights;
    let all: Vec<u32>;
    let rows = match &selection.hits {
        Some(hits) if !hits.is_empty() => hits,
        _ => {
            all = (0..weights.len() as u32).collect();
            &all
        }
    };
    let total: f64 = rows
        .iter()
        .map(|&row| f64::from(weights[row as usize]))
        .sum();
    let mut drawn = Vec::with_capacity(RESIDUAL_TRIALS);
    let mut passed = 0.0;
    for &row in rows {
        passed += f64::from(weights[row as usize]);
        drawn.resize(
            (passed / total * RESIDUAL_TRIALS as f64).round() as usize,
            row,
        );
    }
    for at in 1..drawn.len() {
        drawn.swap(at, mix(seed << 32 | at as u64) as usize % (at + 1));
    }
    (drawn.len() == RESIDUAL_TRIALS).then(|| drawn.into())
}
