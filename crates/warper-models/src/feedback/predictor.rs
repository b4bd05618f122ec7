//! Evaluates a query's formula with the fitted weights, and says how uncertain the result is.
//!
//! The constants of the uncertainty were tuned by doubling and halving, for the likelihood of the
//! errors in five-fold cross-validation on the served travel queries and their sub-plans.

use std::ops::AddAssign;

use warper_core::RelationSet;

use super::feature_id::FeatureId;
use super::fit::{MIN_SELECTIVITY, Weights, shares};
use super::formula::Formula;
use super::parts::{Clause, Scope, Term, overlap};

/// The fraction of a weight's evidence that counts, since other weights could explain the same
/// counts.
const EVIDENCE_SHARE: f32 = 0.1;
/// The variance that every estimate has.
const BASE_VARIANCE: f32 = 0.0005;
/// The variance for each join.
const JOIN_VARIANCE: f32 = 0.005;
/// The variance for each clause.
const CLAUSE_VARIANCE: f32 = 0.001;
/// The variance for each unit by which the strongest clause lowers the log rows. It is twice this
/// for the others, which may be correlated with it.
const DROP_VARIANCE: f32 = 0.01;
/// How much each join increases `DROP_VARIANCE`, as a multiple of it.
const DROP_PER_JOIN: f32 = 8.0;
/// The variance for each join, in a join graph that was never counted.
const NEW_GRAPH_VARIANCE: f32 = 1.6;
/// The variance for each unit of drop, in a join graph that was never counted.
const NEW_GRAPH_DROP: f32 = 0.05;
/// The factor on the variance that the weights still have after the fit.
const WEIGHT_VARIANCE_FACTOR: f32 = 0.15;
/// The further factor on the variance of a layer's weights, for each unit of drop.
const LAYER_VARIANCE_FACTOR: f32 = 2.4;
/// The corresponding factor for a combination of layers that was never counted.
const NEW_LAYERS_VARIANCE_FACTOR: f32 = 8.0;
/// The cap on the drop that the two factors above are multiplied by.
const MAX_DROP: f32 = 8.0;
/// The variance for a clause with a literal unlike all before, for each squared unit of drop.
const NEW_LITERAL_VARIANCE: f32 = 6.4;
/// The cap on the drop in `NEW_LITERAL_VARIANCE`. Arbitrary.
const MAX_NEW_DROP: f32 = 3.0;

/// A sub-plan's log rows, and their standard deviation up to a factor.
pub(super) struct Prediction {
    pub log_rows: f64,
    pub uncertainty: f64,
}

/// A part of the log rows, and the variance that its weights still have.
#[derive(Clone, Copy, Default)]
struct Contribution {
    value: f32,
    variance: f32,
}

impl AddAssign for Contribution {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.variance += other.variance;
    }
}

/// A formula whose weights have been looked up, once for all sub-plans.
pub(super) struct Predictor<'a> {
    weights: &'a Weights,
    formula: Formula<'a>,
    terms: Vec<(Scope, Contribution)>,
    overlap_weights: Vec<Contribution>,
    /// For each clause, the relations that its layers depend on.
    neighbours: Vec<RelationSet>,
    /// Negated log selectivities, by the clause and those of its neighbours that are present.
    drops: foldhash::HashMap<(usize, RelationSet), Contribution>,
}

impl<'a> Predictor<'a> {
    pub fn new(formula: Formula<'a>, weights: &'a Weights) -> Self {
        let terms = formula.terms.chunk_by(|a, b| a.0 == b.0).map(|group| {
            let mut sum = Contribution::default();
            (group.iter()).for_each(|&(_, term)| sum += weigh(term, weights));
            (group[0].0, sum)
        });
        let pairs = formula.pairs.iter();
        let neighbours = (formula.clauses.iter())
            .map(|clause| clause.layers.iter().flat_map(|l| l.0.relations()).collect());
        Self {
            weights,
            terms: terms.collect(),
            overlap_weights: pairs.map(|pair| weigh(pair.term, weights)).collect(),
            neighbours: neighbours.collect(),
            drops: Default::default(),
            formula,
        }
    }

    pub fn predict(&mut self, relations: RelationSet) -> Option<Prediction> {
        relations.first()?;
        let (formula, weights) = (&self.formula, self.weights);
        let mut sum = Contribution::default();
        let constant = formula.constant(relations, |term| sum += weigh(term, weights))?;
        let terms = self.terms.iter().filter(|term| term.0.includes(relations));
        terms.for_each(|term| sum += term.1);

        let mut drops = vec![None; formula.clauses.len()];
        for (index, clause) in formula.clauses.iter().enumerate() {
            if relations.contains(clause.relation) {
                let known = self
                    .drops
                    .entry((index, relations & self.neighbours[index]));
                let drop = known.or_insert_with(|| drop_of(clause, relations, weights));
                sum.value -= drop.value;
                sum.variance += drop.variance;
                drops[index] = Some(drop.value);
            }
        }
        for (pair, weight) in formula.pairs.iter().zip(&self.overlap_weights) {
            if let [Some(a), Some(b)] = pair.clauses.map(|clause| drops[clause]) {
                let (overlap, _) = overlap(a, b);
                sum.value += weight.value * overlap;
                sum.variance += weight.variance * overlap.powi(2);
            }
        }
        let log_rows = formula.cap(relations, constant + f64::from(sum.value));
        let chance = 1.0 / (1.0 + log_rows.exp() as f32);
        let variance =
            WEIGHT_VARIANCE_FACTOR * sum.variance + self.unexplained(relations, &drops) + chance;
        Some(Prediction {
            log_rows,
            uncertainty: f64::from(variance.sqrt()),
        })
    }

    /// The variance that would be left if all weights were known.
    fn unexplained(&self, relations: RelationSet, drops: &[Option<f32>]) -> f32 {
        let joins = relations.len() as f32 - 1.0;
        let (mut variance, mut dropped, mut strongest) =
            (BASE_VARIANCE + JOIN_VARIANCE * joins, 0.0, 0.0f32);
        for (clause, drop) in self.formula.clauses.iter().zip(drops) {
            if let &Some(drop) = drop {
                let is_new = f32::from(clause.selection.is_new);
                variance += CLAUSE_VARIANCE
                    + NEW_LITERAL_VARIANCE * is_new * drop.min(MAX_NEW_DROP).powi(2);
                dropped += drop;
                strongest = strongest.max(drop);
            }
        }
        let novelty = novelty(self.formula.graph(relations), self.weights);
        variance
            + DROP_VARIANCE * (2.0 * dropped - strongest) * (1.0 + DROP_PER_JOIN * joins)
            + novelty * (NEW_GRAPH_VARIANCE * joins + NEW_GRAPH_DROP * dropped)
    }
}

fn weigh(term: Term, weights: &Weights) -> Contribution {
    let fitted = weights.terms.get(&term.name).copied().unwrap_or_default();
    Contribution {
        value: term.factor * fitted.value,
        variance: term.factor.powi(2) / (1.0 + EVIDENCE_SHARE * fitted.evidence),
    }
}

/// 1 for a name that was in no count, and falling towards 0 with each count that had it.
fn novelty(name: FeatureId, weights: &Weights) -> f32 {
    1.0 / (1.0 + weights.uses.get(&name).unwrap_or(&0.0))
}

/// A clause's negated log selectivity in the sub-plan of `relations`.
fn drop_of(clause: &Clause<'_>, relations: RelationSet, weights: &Weights) -> Contribution {
    let (mut log_shares, mut variance, mut name) = (clause.axis.prior, 0.0, FeatureId::default());
    for (_, layer) in clause.layers.iter().filter(|l| l.0.includes(relations)) {
        let fitted = weights.layers.get(&layer.name).copied().unwrap_or_default();
        log_shares += fitted.value;
        variance += layer.rough.powi(2) / (1.0 + EVIDENCE_SHARE * fitted.evidence);
        name = name.and(layer.name);
    }
    let selectivity = shares(&log_shares).dot(&clause.selection.cover);
    let value = -(selectivity + MIN_SELECTIVITY).min(1.0).ln();
    Contribution {
        value,
        variance: (LAYER_VARIANCE_FACTOR * variance
            + NEW_LAYERS_VARIANCE_FACTOR * novelty(name, weights))
            * value.min(MAX_DROP),
    }
}
