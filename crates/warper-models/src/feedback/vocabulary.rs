//! The tables, columns and joins that enough counts have shown. The model knows nothing else.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warper_core::{Query, Residual, TableId};

use super::axis::Axis;
use super::condition::{Ordered, Test, conditions};
use super::domains::{Domain, domains, key_name};
use super::feature_id::{FeatureId, FeatureMap};
use super::history::{Observation, TableState};

/// A filter's column, or a residual's, is known once this many exact counts had it. Arbitrary.
const MIN_COUNTS: usize = 3;
/// At 1 KiB each, this bounds the axes to 1 MiB.
const MAX_SUBJECTS: usize = 1024;
/// A table's past is divided into eras at these amounts of change, as [`change`] measures it.
/// Arbitrary: each is about four times the last, up to one and two replacements of all rows.
pub(super) const ERA_BOUNDS: [f64; 5] = [0.03, 0.12, 0.5, 2.0, 4.0];

pub(super) struct Table {
    pub id: TableId,
    /// The logarithm of its declared rows, or else of the most that a scan of it gave.
    pub log_rows: f64,
    pub is_declared: bool,
    /// Whether any count comes from the era that starts at each of [`ERA_BOUNDS`].
    pub eras: [bool; ERA_BOUNDS.len()],
}

#[derive(Default)]
pub(super) struct Vocabulary {
    pub tables: FeatureMap<Table>,
    /// The known subjects of conditions and residuals, with their axes. Opaque ones have no axis.
    pub subjects: FeatureMap<Option<Box<Axis>>>,
    pub ordered: Ordered,
    pub domains: FeatureMap<Domain>,
}

impl Vocabulary {
    pub fn new(observations: &[&Observation], declared: &BTreeMap<TableId, f64>) -> Self {
        let tables = tables(observations, declared);
        let mut ordered = ordered(observations);
        let subjects = subjects(observations, &ordered);
        ordered.retain(|subject| subjects.contains_key(subject));
        Self {
            subjects,
            ordered,
            domains: domains(observations, |table| tables[&table].log_rows),
            tables,
        }
    }

    /// The most that any of a count's tables has changed since.
    pub fn change(&self, observation: &Observation) -> f64 {
        let states = observation.query.relations.iter().zip(&observation.tables);
        let changes = states.filter_map(|(relation, state)| {
            Some(
                self.tables
                    .get(&FeatureId::of(&relation.table))?
                    .change(state),
            )
        });
        changes.fold(0.0, f64::max)
    }
}

impl Table {
    /// The logarithm of the table's rows when a count was taken.
    pub fn log_rows_at(&self, state: &TableState) -> f64 {
        match state.rows {
            Some(rows) if self.is_declared => log_size(rows),
            _ => self.log_rows,
        }
    }

    /// How much the table has changed since a count was taken. For small changes this is about the
    /// fraction of rows that changed.
    pub fn change(&self, state: &TableState) -> f64 {
        let growth = (self.log_rows - self.log_rows_at(state)).abs();
        growth.max(-state.unchanged.ln())
    }
}

/// A residual's columns and form, without its literals.
pub(super) fn residual_subject(query: &Query, residual: &Residual) -> FeatureId {
    let (columns, metric) = match residual {
        Residual::Distance(join) => (&[join.left, join.right][..], Some(join.metric)),
        Residual::Opaque(opaque) => (&opaque.columns[..], None),
    };
    let keys = columns.iter().map(|&column| key_name(query, column));
    keys.fold(FeatureId::of(&metric), FeatureId::and)
}

fn log_size(rows: f64) -> f64 {
    rows.max(1.0).ln()
}

fn tables(observations: &[&Observation], declared: &BTreeMap<TableId, f64>) -> FeatureMap<Table> {
    let mut tables = FeatureMap::default();
    for observation in observations {
        let relations = &observation.query.relations;
        for (relation, state) in relations.iter().zip(&observation.tables) {
            let table = tables
                .entry(FeatureId::of(&relation.table))
                .or_insert_with(|| {
                    let rows = declared.get(&relation.table).copied();
                    Table {
                        id: relation.table.clone(),
                        log_rows: rows.map_or(0.0, log_size),
                        is_declared: rows.is_some(),
                        eras: Default::default(),
                    }
                });
            if !table.is_declared && relations.len() == 1 {
                table.log_rows = table.log_rows.max(log_size(observation.count.rows()));
            }
            let change = table.change(state);
            if let Some(era) = ERA_BOUNDS.iter().rposition(|&bound| change >= bound) {
                table.eras[era] = true;
            }
        }
    }
    tables
}

fn ordered(observations: &[&Observation]) -> Ordered {
    let relations = observations.iter().flat_map(|o| &o.query.relations);
    let conditions = relations.flat_map(|relation| conditions(relation, &Ordered::default()));
    let has_bound = |test: &Test| matches!(test, Test::Range(Some(_), _) | Test::Range(_, Some(_)));
    conditions
        .filter(|c| has_bound(&c.test))
        .map(|c| c.subject)
        .collect()
}

fn subjects(observations: &[&Observation], ordered: &Ordered) -> FeatureMap<Option<Box<Axis>>> {
    let mut uses = FeatureMap::<(usize, Vec<Test>)>::default();
    let mut seen = foldhash::HashSet::default();
    for Observation { query, count, .. } in observations {
        let exact = usize::from(count.is_exact());
        for condition in query.relations.iter().flat_map(|r| conditions(r, ordered)) {
            let (counts, tests) = uses.entry(condition.subject).or_default();
            *counts += exact;
            if seen.insert(condition.identity) {
                tests.push(condition.test);
            }
        }
        for residual in &query.residuals {
            uses.entry(residual_subject(query, residual)).or_default().0 += exact;
        }
    }
    let mut uses: Vec<_> = uses.into_iter().collect();
    uses.retain(|(_, (counts, _))| *counts >= MIN_COUNTS);
    uses.sort_unstable_by_key(|(subject, (counts, _))| (Reverse(*counts), *subject));
    let kept = uses.into_iter().take(MAX_SUBJECTS);
    kept.map(|(subject, (_, tests))| (subject, Axis::new(&tests).map(Box::new)))
        .collect()
}
