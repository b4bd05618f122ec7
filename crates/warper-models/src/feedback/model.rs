//! Evaluates a query's formula with the fitted weights.

use std::fmt;

use warper_core::{Estimate, Estimator, Query, RelationSet, Source, Subplans, TableId};

use super::axis::Cells;
use super::fit::{Fitted, MIN_SELECTIVITY, Weights, shares};
use super::formula::{Formula, Scope, Term, overlap};
use super::vocabulary::Vocabulary;

/// Ranges are calibrated apart for scans, joins of two tables, and larger joins.
pub(super) const SIZES: usize = 3;

/// What turns a prediction's doubt into a standard deviation, by [`size_class`].
pub(super) type Spreads = [f64; SIZES];

pub(super) fn size_class(relations: RelationSet) -> usize {
    relations.len().clamp(1, SIZES) - 1
}

/// Estimates from the counts of earlier queries alone. It answers `None` for a table, a filtered
/// column or a join that too few counts have shown.
#[derive(Default)]
pub struct FeedbackModel {
    pub(super) vocabulary: Vocabulary,
    pub(super) weights: Weights,
    pub(super) spreads: Spreads,
}

/// A sub-plan's log rows, and their standard deviation up to a factor.
#[derive(Clone, Copy)]
pub(super) struct Prediction {
    pub log_rows: f64,
    pub doubt: f64,
}

/// A sum of terms, and the variance that their weights still have.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f32,
    variance: f32,
}

/// A formula whose weights have been looked up, once for all sub-plans.
pub(super) struct Predictor<'a> {
    weights: &'a Weights,
    formula: Formula<'a>,
    terms: Vec<(Scope, Sum)>,
    pair_weights: Vec<Sum>,
    clauses: Vec<ClauseState<'a>>,
}

struct ClauseState<'a> {
    layers: Vec<Option<&'a Fitted<Cells>>>,
    /// The relations that its layers depend on.
    neighbours: RelationSet,
    /// Its negated log selectivity, by the neighbours that are present.
    drops: foldhash::HashMap<RelationSet, Sum>,
    drop: Option<f32>,
}

impl fmt::Debug for FeedbackModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedbackModel").finish_non_exhaustive()
    }
}

impl FeedbackModel {
    pub(super) fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.vocabulary.tables.values().map(|table| &table.id)
    }
}

impl Estimator for FeedbackModel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let formula = Formula::new(query, None, &self.vocabulary);
        let mut predictor = Predictor::new(formula, &self.weights);
        Box::new(move |relations| {
            let Prediction { log_rows, doubt } = predictor.predict(relations)?;
            let mut estimate = Estimate::log_normal(
                log_rows.exp(),
                doubt * self.spreads[size_class(relations)],
                Source::Model,
            );
            // Counts are whole, and the fit cannot tell none from almost none.
            if estimate.low < 1.0 {
                estimate.low = 0.0;
            }
            estimate.checked()
        })
    }
}

impl Sum {
    fn add(&mut self, term: Term, weights: &Weights) {
        let fitted = weights.terms.get(&term.name).copied().unwrap_or_default();
        self.value += term.factor * fitted.value;
        self.variance += term.factor.powi(2) / (1.0 + 0.1_f32 * fitted.evidence);
    }
}

impl<'a> Predictor<'a> {
    pub fn new(formula: Formula<'a>, weights: &'a Weights) -> Self {
        let sum = |terms: &mut dyn Iterator<Item = Term>| {
            let mut sum = Sum::default();
            terms.for_each(|term| sum.add(term, weights));
            sum
        };
        let groups = formula.terms.chunk_by(|a, b| a.0 == b.0);
        let terms = groups.map(|group| (group[0].0, sum(&mut group.iter().map(|term| term.1))));
        let pairs = formula.pairs.iter();
        let clauses = formula.clauses.iter().map(|clause| ClauseState {
            layers: (clause.layers.iter().map(|l| weights.layers.get(&l.1.name))).collect(),
            neighbours: (clause.layers.iter())
                .flat_map(|l| l.0.relations())
                .collect(),
            drops: Default::default(),
            drop: None,
        });
        Self {
            weights,
            terms: terms.collect(),
            pair_weights: pairs
                .map(|pair| sum(&mut [pair.term].into_iter()))
                .collect(),
            clauses: clauses.collect(),
            formula,
        }
    }

    pub fn predict(&mut self, relations: RelationSet) -> Option<Prediction> {
        relations.first()?;
        let mut sum = Sum::default();
        let constant = (self.formula).constant(relations, |term| sum.add(term, self.weights))?;
        for (_, more) in self.terms.iter().filter(|term| term.0.includes(relations)) {
            sum.value += more.value;
            sum.variance += more.variance;
        }
        let (mut dropped, mut strongest, mut filters, mut new) = (0.0, 0.0f32, 0.0, 0.0);
        for (clause, state) in self.formula.clauses.iter().zip(&mut self.clauses) {
            state.drop = relations.contains(clause.relation).then(|| {
                let drop =
                    *(state.drops.entry(relations & state.neighbours)).or_insert_with(|| {
                        let (mut log_shares, mut variance, mut name) =
                            (clause.axis.prior, 0.0, super::name::Name::default());
                        for ((scope, layer), fitted) in clause.layers.iter().zip(&state.layers) {
                            if scope.includes(relations) {
                                name = name.and(layer.name);
                                fitted.inspect(|fitted| log_shares += fitted.value);
                                let evidence = fitted.map_or(0.0, |fitted| fitted.evidence);
                                variance += layer.rough.powi(2) / (1.0 + 0.1_f32 * evidence);
                            }
                        }
                        let selectivity = shares(&log_shares).dot(&clause.selection.cover);
                        let value = -(selectivity + MIN_SELECTIVITY).min(1.0).ln();
                        Sum {
                            value,
                            variance: (variance * 2.4_f32
                                + 8.0_f32 / (1.0 + self.weights.uses.get(&name).unwrap_or(&0.0)))
                                * value.min(8.0_f32),
                        }
                    });
                dropped += drop.value;
                strongest = strongest.max(drop.value);
                sum.variance += drop.variance;
                filters += 1.0;
                new += f32::from(clause.selection.is_new) * drop.value.min(3.0).powi(2);
                drop.value
            });
        }
        for (pair, weight) in self.formula.pairs.iter().zip(&self.pair_weights) {
            if let [Some(a), Some(b)] = pair.clauses.map(|clause| self.clauses[clause].drop) {
                let (overlap, _) = overlap(a, b);
                sum.value += weight.value * overlap;
                sum.variance += weight.variance * overlap.powi(2) * 1.0_f32;
            }
        }
        let log_rows = constant + f64::from(sum.value - dropped);
        let joins = relations.len() as f32 - 1.0;
        let variance = 0.0005_f32
            + sum.variance * 0.15_f32
            + 0.005_f32 * joins
            + 0.001_f32 * filters
            + (0.01_f32 * strongest + 0.02_f32 * (dropped - strongest)) * (1.0 + 8.0_f32 * joins)
            + (1.6_f32 * joins + 0.05_f32 * dropped)
                / (1.0
                    + self
                        .weights
                        .uses
                        .get(&self.formula.graph(relations))
                        .unwrap_or(&0.0))
            + 6.4_f32 * new
            + 1.0_f32 / (1.0 + log_rows.exp() as f32);
        Some(Prediction {
            log_rows,
            doubt: f64::from(variance.sqrt()),
        })
    }
}
