//! Writes the logarithm of a query's rows as a sum of parts with unknown weights.

use warper_core::{Query, RelationSet, Residual};

use super::axis::Axis;
use super::condition::{Condition, Test, conditions};
use super::feature_id::FeatureId;
use super::history::TableState;
use super::joins::Joins;
use super::parts::{Clause, Layer, Pair, Scope, Term};
use super::priors;
use super::vocabulary::{ERA_BOUNDS, Table, Vocabulary, residual_subject};

/// DataFusion's own guess for a condition that it cannot analyse.
const OPAQUE_SELECTIVITY: f64 = 0.2;
/// Pairs grow with the square of the conditions, so only this many are paired. Arbitrary.
const MAX_PAIRED: usize = 20;

/// The parts of all sub-plans of one query.
pub(super) struct Formula<'a> {
    pub terms: Vec<(Scope, Term)>,
    pub clauses: Vec<Clause<'a>>,
    pub pairs: Vec<Pair>,
    constants: Vec<(Scope, f64)>,
    max_log_rows: Vec<f64>,
    unknown: Vec<Scope>,
    joins: Joins,
}

/// The facts about a condition that are needed to pair it with others.
struct Paired {
    relation: usize,
    subject: FeatureId,
    /// The subject, with the literals unless they are a range's.
    variant: FeatureId,
    clause: Option<usize>,
}

impl<'a> Formula<'a> {
    /// The formula of `query` for the tables as they were in `states`, or as they are now if that
    /// is `None`.
    pub fn new(query: &Query, states: Option<&[TableState]>, vocabulary: &'a Vocabulary) -> Self {
        let mut formula = Self {
            terms: Vec::new(),
            clauses: Vec::new(),
            pairs: Vec::new(),
            constants: Vec::new(),
            max_log_rows: vec![f64::INFINITY; query.relations.len()],
            unknown: Vec::new(),
            joins: Joins::new(query, states, vocabulary),
        };
        let mut paired = Vec::new();
        for (index, relation) in query.relations.iter().enumerate() {
            let scope = Scope::of(RelationSet::of(index));
            let Some(table) = vocabulary.tables.get(&formula.joins.tables[index]) else {
                formula.unknown.push(scope);
                continue;
            };
            let state = states.map(|states| &states[index]);
            let changes = changes_before(table, state);
            formula.add_table(index, table, state, &changes);
            let contexts = formula.contexts(index);
            for condition in conditions(relation, &vocabulary.ordered) {
                match vocabulary.subjects.get(&condition.subject) {
                    Some(axis) => paired.push(formula.add_condition(
                        index,
                        &condition,
                        axis.as_deref(),
                        &contexts,
                        &changes,
                    )),
                    None => formula.unknown.push(scope),
                }
            }
        }
        paired.truncate(MAX_PAIRED);
        for (index, second) in paired.iter().enumerate() {
            (paired[..index].iter()).for_each(|first| formula.add_pair(first, second));
        }
        for residual in &query.residuals {
            formula.add_residual(residual, residual_subject(query, residual), vocabulary);
        }
        formula
    }

    /// The part of a sub-plan's log rows that has no weight, or `None` if anything in it is
    /// unknown. The terms that depend on the whole sub-plan go to `emit`.
    pub fn constant(&self, relations: RelationSet, emit: impl FnMut(Term)) -> Option<f64> {
        if self.unknown.iter().any(|scope| scope.includes(relations)) {
            return None;
        }
        let constants = self.constants.iter().filter(|c| c.0.includes(relations));
        Some(constants.map(|c| c.1).sum::<f64>() + self.joins.log_selectivity(relations, emit)?)
    }

    /// An id for a sub-plan's tables and joins.
    pub fn graph(&self, relations: RelationSet) -> FeatureId {
        self.joins.graph(relations)
    }

    /// Caps `log_rows` at the log size of the tables' cross product, if all their sizes are
    /// declared.
    pub fn cap(&self, relations: RelationSet, log_rows: f64) -> f64 {
        log_rows.min(relations.map(|relation| self.max_log_rows[relation]).sum())
    }

    fn add_table(
        &mut self,
        index: usize,
        table: &Table,
        state: Option<&TableState>,
        changes: &[Term],
    ) {
        let (name, scope) = (self.joins.tables[index], Scope::of(RelationSet::of(index)));
        let log_rows = state.map_or(table.log_rows, |state| table.log_rows_at(state));
        self.constants.push((scope, log_rows));
        if table.is_declared {
            self.max_log_rows[index] = log_rows;
        }
        let uncertainty = if table.is_declared {
            priors::DECLARED_ROWS
        } else {
            priors::GUESSED_ROWS
        };
        self.terms.push((scope, Term::new(name, uncertainty)));
        for change in changes {
            let factor = change.factor * uncertainty.min(1.0);
            self.terms
                .push((scope, Term::new(name.with(change.name), factor)));
            for link in self.joins.links.iter().filter(|link| link.from == index) {
                let scope = Scope::of(RelationSet::of(index) | RelationSet::of(link.to));
                let term = Term::new(
                    link.name.with(change.name),
                    change.factor * priors::CHANGED_JOIN,
                );
                self.terms.push((scope, term));
            }
        }
    }

    /// The layers by which joins reweight a relation's rows, and so change its filters'
    /// selectivities.
    fn contexts(&self, index: usize) -> Vec<(Scope, Layer)> {
        let own = RelationSet::of(index);
        let links = self.joins.links.iter().filter(|link| link.from == index);
        let mut contexts = Vec::new();
        let mut seen = Vec::new();
        for link in links.clone() {
            let scope = Scope::of(own | RelationSet::of(link.to));
            if link.is_lookup {
                contexts.push((scope, Layer::tilt(link.name, priors::LOOKUP_TILT)));
            } else {
                contexts.push((scope, Layer::tilt(link.name, priors::LINK_TILT)));
                contexts.push((
                    scope,
                    Layer::tilt(link.keys.numbered(0), priors::PARTNER_TILT),
                ));
            }
            if !seen.contains(&link.keys) {
                seen.push(link.keys);
                // Any join on a key drops the key's NULLs, which may correlate with NULLs in other
                // columns.
                let any = links
                    .clone()
                    .filter(|l| l.keys == link.keys)
                    .map(|l| l.to)
                    .collect();
                let layer = Layer {
                    rest: priors::KEY_TILT_REST,
                    ..Layer::tilt(link.keys, priors::KEY_TILT)
                };
                contexts.push((Scope { all: own, any }, layer));
            }
        }
        contexts
    }

    fn add_condition(
        &mut self,
        relation: usize,
        condition: &Condition,
        axis: Option<&'a Axis>,
        contexts: &[(Scope, Layer)],
        changes: &[Term],
    ) -> Paired {
        let &Condition {
            subject,
            identity,
            ref test,
        } = condition;
        let scope = Scope::of(RelationSet::of(relation));
        let changes = changes.iter().map(|change| {
            (
                scope,
                Layer::tilt(change.name, change.factor * priors::CHANGED_CELL),
            )
        });
        let shifts = contexts.iter().copied().chain(changes);
        let mut add_shifted = |name: FeatureId, own: f32, shifted: f32| {
            self.terms.push((scope, Term::new(name, own)));
            if shifted > 0.0 {
                let terms = shifts.clone().map(|(scope, shift)| {
                    (
                        scope,
                        Term::new(name.with(shift.name), shifted * shift.rough),
                    )
                });
                self.terms.extend(terms);
            }
        };
        let is_range = matches!(test, Test::Range(..));
        let paired = Paired {
            relation,
            subject,
            variant: if test.is_wide() { subject } else { identity },
            clause: axis.map(|_| self.clauses.len()),
        };
        let Some(axis) = axis else {
            add_shifted(subject, priors::OPAQUE, priors::OPAQUE_KEY);
            add_shifted(identity, priors::OPAQUE_KEY, priors::OPAQUE_KEY);
            self.constants.push((scope, OPAQUE_SELECTIVITY.ln()));
            return paired;
        };
        let selection = axis.select(test);
        // A value that has no cell of its own may be far from its neighbours.
        if !is_range && selection.is_new {
            add_shifted(identity, priors::RARE_SET, 1.0);
        } else if is_range && !test.is_wide() {
            add_shifted(identity, priors::POINT, 0.0);
        }
        let base = Layer {
            name: subject,
            rough: if is_range {
                priors::RANGE_CELL
            } else {
                priors::SET_CELL
            },
            smooth: priors::SHAPE,
            rest: if is_range {
                priors::RANGE_REST
            } else {
                priors::SET_REST
            },
        };
        let layers = shifts.map(|(scope, shift)| {
            (
                scope,
                Layer {
                    name: subject.with(shift.name),
                    ..shift
                },
            )
        });
        self.clauses.push(Clause {
            relation,
            identity,
            axis,
            selection,
            layers: [(scope, base)].into_iter().chain(layers).collect(),
        });
        paired
    }

    /// The correlation of two conditions on one relation, or on two that are joined directly.
    fn add_pair(&mut self, a: &Paired, b: &Paired) {
        let (a, b) = if a.subject <= b.subject {
            (a, b)
        } else {
            (b, a)
        };
        let is_local = a.relation == b.relation;
        let (path, scale) = match self.joins.link(a.relation, b.relation) {
            _ if is_local => (FeatureId::default(), 1.0),
            Some(link) => (link.name, priors::ACROSS_JOIN),
            None => return,
        };
        let scope = Scope::of(RelationSet::of(a.relation) | RelationSet::of(b.relation));
        let [x, y] = [a, b].map(|c| c.clause.map_or(0.0, |c| self.clauses[c].selection.centre));
        let factors = [
            priors::PAIR,
            priors::PAIR_SLOPE * x,
            priors::PAIR_SLOPE * y,
            priors::CORRELATION * x * y,
        ];
        let name = path.with(a.variant).with(b.variant);
        let terms = (0..).zip(factors).filter(|(_, factor)| *factor != 0.0);
        (self.terms)
            .extend(terms.map(|(n, factor)| (scope, Term::new(name.numbered(n), scale * factor))));
        if let (Some(first), Some(second)) = (a.clause, b.clause) {
            let name = path
                .with(a.subject)
                .with(b.subject)
                .numbered(factors.len() as u64);
            let term = Term::new(name, scale * priors::OVERLAP);
            self.pairs.push(Pair {
                clauses: [first, second],
                term,
            });
        }
    }

    fn add_residual(&mut self, residual: &Residual, subject: FeatureId, vocabulary: &Vocabulary) {
        let scope = Scope::of(residual.relations());
        if !vocabulary.subjects.contains_key(&subject) {
            return self.unknown.push(scope);
        }
        let key = match residual {
            Residual::Opaque(opaque) => opaque.key,
            Residual::Distance(join) => join.threshold.to_bits(),
        };
        self.constants.push((scope, OPAQUE_SELECTIVITY.ln()));
        self.terms.push((scope, Term::new(subject, priors::OPAQUE)));
        self.terms
            .push((scope, Term::new(subject.numbered(key), priors::OPAQUE_KEY)));
    }
}

/// A term for each change that the table had gone through by `state`, whose factor is how far the
/// change may have moved the data. Only counts taken after a change have its weights, so older
/// counts still train everything that did not change.
fn changes_before(table: &Table, state: Option<&TableState>) -> Vec<Term> {
    let since = state.map_or(0.0, |state| table.change(state));
    let bounds = ERA_BOUNDS.iter().zip(table.eras);
    let passed = bounds.filter(|&(&bound, is_used)| is_used && since < bound);
    passed
        .map(|(bound, _)| {
            Term::new(
                FeatureId::of(&bound.to_bits()),
                (2.0 * bound).min(1.0).sqrt() as f32,
            )
        })
        .collect()
}
