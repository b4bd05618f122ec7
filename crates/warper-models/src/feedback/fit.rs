//! Finds the most probable weights of the formulas, given their counts.

use std::f32::consts::LN_2;
use std::ops::{Range, RangeInclusive};

use nalgebra::SVector;

use super::axis::{Axis, CELLS, Cells, REST, SHAPES, UNUSED};
use super::feature_id::{FeatureId, FeatureMap};
use super::formula::Formula;
use super::history::Observation;
use super::minimize::{Vector, minimize};
use super::parts::{Clause, Layer, Term, overlap};
use super::vocabulary::Vocabulary;

/// Bounds the model's bytes. Newer counts get their weights first.
const MAX_WEIGHTS: usize = 1 << 17;
/// Bounds the memory and time of a fit. Older counts are left out past it.
const MAX_WORK: usize = 1 << 20;
/// The work of all evaluations of the loss in one fit, which makes the fit take about 100 ms.
const WORK_BUDGET: usize = 60_000_000;
/// How many times a fit evaluates the loss. More were no more accurate on the travel queries, and
/// fewer were much less accurate.
const EVALUATIONS: RangeInclusive<usize> = 100..=300;
/// The variance of a scan's log count about its formula. With less, the fit chases single counts,
/// and the model depends on which sub-plans happened to run. With more, it follows a change slowly.
const NOISE: f32 = 0.0036;
/// The variance that each clause adds to `NOISE`.
const CLAUSE_NOISE: f32 = 0.0024;
/// Weights are scaled by their evidence to this power. A full Jacobi step, at 0.5, was slower. This
/// and the next three constants were tuned as those in `priors` were.
const PRECONDITIONING: f32 = 0.0625;
/// The evidence that a count gives a cell's weight, relative to a term's.
const CELL_EVIDENCE: f32 = 0.01;
/// The evidence that a count gives a shape's or an overlap's weight, relative to a term's.
const SHAPE_EVIDENCE: f32 = 0.1;
/// The cubic part of the weight of the rows that no test passes. It makes their prior
/// heavy-tailed, as most columns have few NULLs, and some have little else.
const REST_TAIL: f32 = 0.6;
/// The evidence that a lower bound gives, relative to an exact count. Arbitrary.
const BOUND_EVIDENCE: f32 = 0.2;
/// The least selectivity of a clause, so that an empty range has a finite logarithm.
pub(super) const MIN_SELECTIVITY: f32 = 1e-12;

/// The fitted value of one term or layer.
#[derive(Clone, Copy, Default)]
pub(super) struct Fitted<T> {
    pub value: T,
    /// How strongly the counts determine the value: the curvature of their loss, where the prior's
    /// is 1.
    pub evidence: f32,
}

#[derive(Default)]
pub(super) struct Weights {
    pub terms: FeatureMap<Fitted<f32>>,
    /// Each layer's shift of the log shares.
    pub layers: FeatureMap<Fitted<Cells>>,
    /// How many counts had each join graph, and each combination of layers.
    pub uses: FeatureMap<f32>,
}

/// The position of a weight, and the factor on it.
type Slot = (u32, f32);

struct CountCase {
    /// The logarithm of one more than the count, so that 0 has one.
    target: f32,
    is_exact: bool,
    constant: f32,
    importance: f32,
    noise: f32,
    terms: Range<usize>,
    clauses: Range<usize>,
    pairs: Range<usize>,
}

struct PlacedLayer<'a> {
    layer: Layer,
    axis: &'a Axis,
    start: usize,
}

/// The formulas of all counts, with indexes in place of names, and each shared part stored once.
#[derive(Default)]
struct Problem<'a> {
    cases: Vec<CountCase>,
    terms: Vec<Slot>,
    /// Positions in `selections`.
    clauses: Vec<u32>,
    pairs: Vec<([u32; 2], Slot)>,
    /// A position in `curves`, and the cells that pass.
    selections: Vec<(usize, Cells)>,
    /// The shares of an axis under some of `layers`.
    curves: Vec<(&'a Axis, Vec<usize>)>,
    layers: Vec<PlacedLayer<'a>>,
    /// The rough curvature of the loss along each weight.
    evidence: Vec<f32>,
    uses: FeatureMap<f32>,
    term_at: FeatureMap<u32>,
    layer_at: FeatureMap<usize>,
    curve_at: FeatureMap<usize>,
    selection_at: FeatureMap<u32>,
}

/// Fits the weights to `observations`, which come newest first, each with its importance.
pub(super) fn fit<'a>(
    observations: impl Iterator<Item = (&'a Observation, f32)>,
    vocabulary: &Vocabulary,
) -> Weights {
    let mut problem = Problem::default();
    for (observation, importance) in observations {
        if problem.work() > MAX_WORK || problem.evidence.len() > MAX_WEIGHTS {
            break;
        }
        problem.add(observation, importance, vocabulary);
    }
    // In these units the loss curves about equally along every weight.
    let units = problem
        .evidence
        .iter()
        .map(|e| (1.0 + e).powf(-PRECONDITIONING));
    let units = Vector::from_iterator(problem.evidence.len(), units);
    let evaluations =
        (WORK_BUDGET / problem.work().max(1)).clamp(*EVALUATIONS.start(), *EVALUATIONS.end());
    let best = minimize(
        Vector::zeros(units.len()),
        evaluations,
        |point, gradient| {
            let loss = problem.loss(&point.component_mul(&units), gradient);
            gradient.component_mul_assign(&units);
            loss
        },
    );
    problem.named(best.component_mul(&units).as_slice())
}

/// The shares of the cells, from their logarithms up to a constant.
pub(super) fn shares(log_shares: &Cells) -> Cells {
    let largest = log_shares.max();
    let shares = log_shares.map(|x| (x - largest).max(UNUSED).exp());
    shares / shares.sum()
}

impl PlacedLayer<'_> {
    fn shift(&self, weights: &[f32]) -> Cells {
        let (cells, shapes) = weights[self.start..][..CELLS + SHAPES].split_at(CELLS);
        let shapes = SVector::<f32, SHAPES>::from_column_slice(shapes) * self.layer.smooth;
        let mut shift =
            Cells::from_column_slice(cells) * self.layer.rough + self.axis.shapes * shapes;
        shift[REST] = cells[REST] * (1.0 + REST_TAIL * cells[REST].powi(2)) * self.layer.rest;
        shift
    }

    fn add_gradient(&self, weights: &[f32], of_shift: &Cells, gradient: &mut [f32]) {
        let mut cells = of_shift * self.layer.rough;
        cells[REST] = of_shift[REST]
            * self.layer.rest
            * (1.0 + 3.0 * REST_TAIL * weights[self.start + REST].powi(2));
        let shapes = self.axis.shapes.tr_mul(of_shift) * self.layer.smooth;
        let (for_cells, for_shapes) = gradient[self.start..][..CELLS + SHAPES].split_at_mut(CELLS);
        (for_cells.iter_mut().zip(cells.as_slice())).for_each(|(sum, more)| *sum += more);
        (for_shapes.iter_mut().zip(shapes.as_slice())).for_each(|(sum, more)| *sum += more);
    }
}

impl CountCase {
    /// The loss at an estimate of `log_rows`, and its derivative. It is pseudo-Huber: counts that
    /// the formula cannot explain pull no harder than those that it nearly can.
    fn loss(&self, log_rows: f32) -> (f32, f32) {
        let (estimate, slope) = if log_rows < 0.0 && self.target > LN_2 {
            // Use the tangent at one row, so that an estimate far below one row still gets a
            // gradient.
            (LN_2 + log_rows / 2.0, 0.5)
        } else {
            let smaller = (-log_rows.abs()).exp();
            let slope = if log_rows < 0.0 { smaller } else { 1.0 } / (1.0 + smaller);
            (log_rows.max(0.0) + (1.0 + smaller).ln(), slope)
        };
        let error = (estimate - self.target) / self.noise;
        if error > 0.0 && !self.is_exact {
            return (0.0, 0.0);
        }
        let root = (1.0 + error * error).sqrt();
        let loss = self.importance * (root - 1.0);
        (loss, self.importance * error / root * slope / self.noise)
    }
}

impl<'a> Problem<'a> {
    /// Roughly the multiplications of one evaluation.
    fn work(&self) -> usize {
        let dense = self.selections.len() / 4 + self.curves.len() * 2;
        self.terms.len() + 8 * self.pairs.len() + CELLS * dense + 4 * self.evidence.len()
    }

    fn add(&mut self, observation: &Observation, importance: f32, vocabulary: &'a Vocabulary) {
        let Observation {
            query,
            count,
            tables,
            ..
        } = observation;
        let formula = Formula::new(query, Some(tables), vocabulary);
        let mut terms: Vec<_> = formula.terms.iter().map(|term| term.1).collect();
        let Some(constant) = formula.constant(query.all(), |term| terms.push(term)) else {
            return;
        };
        let noise = NOISE + CLAUSE_NOISE * formula.clauses.len() as f32;
        // A formula's errors in its relations come from the same few keys, so their standard
        // deviations add up, and not their variances.
        let misfit = noise * (query.relations.len() as f32).powi(2);
        // Small counts vary by chance, as a Poisson variable does.
        let variance = misfit + 1.0 / (count.rows() as f32 + 1.0);
        let precision = importance / variance
            * if count.is_exact() {
                1.0
            } else {
                BOUND_EVIDENCE
            };

        let uses = if count.is_exact() { importance } else { 0.0 };
        *self.uses.entry(formula.graph(query.all())).or_default() += uses;
        let starts = (self.terms.len(), self.clauses.len(), self.pairs.len());
        for term in terms {
            let slot = self.slot(term, precision);
            self.terms.push(slot);
        }
        for clause in &formula.clauses {
            let selection = self.selection(clause, precision, uses);
            self.clauses.push(selection);
        }
        for pair in &formula.pairs {
            let clauses = pair.clauses.map(|clause| self.clauses[starts.1 + clause]);
            let slot = self.slot(pair.term, precision * SHAPE_EVIDENCE);
            self.pairs.push((clauses, slot));
        }
        self.cases.push(CountCase {
            target: count.rows().ln_1p() as f32,
            is_exact: count.is_exact(),
            constant: constant as f32,
            importance,
            noise: variance.sqrt(),
            terms: starts.0..self.terms.len(),
            clauses: starts.1..self.clauses.len(),
            pairs: starts.2..self.pairs.len(),
        });
    }

    fn slot(&mut self, term: Term, precision: f32) -> Slot {
        let at = *self.term_at.entry(term.name).or_insert_with(|| {
            self.evidence.push(0.0);
            self.evidence.len() as u32 - 1
        });
        self.evidence[at as usize] += precision * term.factor.powi(2);
        (at, term.factor)
    }

    fn selection(&mut self, clause: &Clause<'a>, precision: f32, uses: f32) -> u32 {
        let layers = clause.layers.iter().map(|layer| layer.1);
        let name = (layers.clone()).fold(FeatureId::default(), |name, layer| name.and(layer.name));
        let layers: Vec<_> = layers
            .map(|layer| self.layer(layer, clause.axis, precision))
            .collect();
        *self.uses.entry(name).or_default() += uses;
        let curve = *self.curve_at.entry(name).or_insert_with(|| {
            self.curves.push((clause.axis, layers));
            self.curves.len() - 1
        });
        *(self.selection_at.entry(name.with(clause.identity))).or_insert_with(|| {
            self.selections.push((curve, clause.selection.cover));
            self.selections.len() as u32 - 1
        })
    }

    fn layer(&mut self, layer: Layer, axis: &'a Axis, precision: f32) -> usize {
        let at = *self.layer_at.entry(layer.name).or_insert_with(|| {
            let start = self.evidence.len();
            self.evidence.resize(start + CELLS + SHAPES, 0.0);
            self.layers.push(PlacedLayer { layer, axis, start });
            self.layers.len() - 1
        });
        let evidence = &mut self.evidence[self.layers[at].start..][..CELLS + SHAPES];
        let (cells, shapes) = evidence.split_at_mut(CELLS);
        cells
            .iter_mut()
            .for_each(|e| *e += precision * CELL_EVIDENCE * layer.rough.powi(2));
        shapes
            .iter_mut()
            .for_each(|e| *e += precision * SHAPE_EVIDENCE * layer.smooth.powi(2));
        at
    }

    /// The negated log posterior of `weights`. Its gradient goes to `gradient`.
    fn loss(&self, weights: &Vector, gradient: &mut Vector) -> f64 {
        gradient.copy_from(weights);
        let prior_loss = f64::from(weights.dot(weights)) / 2.0;
        let (weights, gradient) = (weights.as_slice(), gradient.as_mut_slice());

        let shifts: Vec<_> = self
            .layers
            .iter()
            .map(|layer| layer.shift(weights))
            .collect();
        let curves = self.curves.iter().map(|(axis, layers)| {
            shares(
                &layers
                    .iter()
                    .fold(axis.prior, |sum, &layer| sum + shifts[layer]),
            )
        });
        let curves: Vec<_> = curves.collect();
        let selectivities = self.selections.iter();
        let selectivities: Vec<_> = selectivities
            .map(|(curve, cover)| curves[*curve].dot(cover) + MIN_SELECTIVITY)
            .collect();
        let drops: Vec<_> = selectivities.iter().map(|s| -s.min(1.0).ln()).collect();

        let mut of_drops = vec![0.0; drops.len()];
        let loss = self.loss_of_cases(weights, &drops, gradient, &mut of_drops);

        let mut of_shares = vec![Cells::zeros(); curves.len()];
        for (at, (curve, cover)) in self.selections.iter().enumerate() {
            of_shares[*curve] -= cover * (of_drops[at] / selectivities[at]);
        }
        let mut of_shifts = vec![Cells::zeros(); shifts.len()];
        for (((_, layers), shares), of_shares) in self.curves.iter().zip(&curves).zip(&of_shares) {
            let of_logs = shares.component_mul(&of_shares.add_scalar(-shares.dot(of_shares)));
            layers.iter().for_each(|&layer| of_shifts[layer] += of_logs);
        }
        for (layer, of_shift) in self.layers.iter().zip(&of_shifts) {
            layer.add_gradient(weights, of_shift, gradient);
        }
        prior_loss + loss
    }

    /// `drops` are the selections' negated log selectivities, and `of_drops` takes their gradient.
    fn loss_of_cases(
        &self,
        weights: &[f32],
        drops: &[f32],
        gradient: &mut [f32],
        of_drops: &mut [f32],
    ) -> f64 {
        let sum = |slots: &[Slot]| -> f32 {
            (slots
                .iter()
                .map(|&(at, factor)| weights[at as usize] * factor))
            .sum()
        };
        let mut add = |slots: &[Slot], slope: f32| {
            (slots.iter()).for_each(|&(at, factor)| gradient[at as usize] += slope * factor);
        };
        let mut total = 0.0;
        for case in &self.cases {
            let terms = &self.terms[case.terms.clone()];
            let clauses = &self.clauses[case.clauses.clone()];
            let pairs = &self.pairs[case.pairs.clone()];
            let overlaps = pairs.iter().map(|&([a, b], (at, factor))| {
                (
                    weights[at as usize] * factor,
                    overlap(drops[a as usize], drops[b as usize]),
                )
            });
            let dropped: f32 = clauses.iter().map(|&clause| drops[clause as usize]).sum();
            let regained: f32 = overlaps
                .clone()
                .map(|(weight, (value, _))| weight * value)
                .sum();
            let (loss, slope) = case.loss(case.constant + sum(terms) - dropped + regained);
            total += f64::from(loss);
            add(terms, slope);
            clauses
                .iter()
                .for_each(|&clause| of_drops[clause as usize] -= slope);
            for (&([a, b], slot), (weight, (value, of))) in pairs.iter().zip(overlaps) {
                add(&[slot], slope * value);
                of_drops[a as usize] += slope * weight * of[0];
                of_drops[b as usize] += slope * weight * of[1];
            }
        }
        total
    }

    fn named(self, weights: &[f32]) -> Weights {
        let terms = self.term_at.iter().map(|(&name, &at)| {
            let (value, evidence) = (weights[at as usize], self.evidence[at as usize]);
            (name, Fitted { value, evidence })
        });
        let layers = self.layers.iter().map(|placed| {
            let (value, evidence) = (placed.shift(weights), self.evidence[placed.start]);
            (placed.layer.name, Fitted { value, evidence })
        });
        Weights {
            terms: terms.collect(),
            layers: layers.collect(),
            uses: self.uses,
        }
    }
}
