use std::ops::Bound;

use itertools::Itertools;
use rand::RngExt;
use warper_core::{Filter, Random, Value};

use super::joins::subplan;
use super::{Case, Workload, WorkloadSpec};
use crate::table::{Table, Tables};
use crate::{Result, SimError};

/// When literals are kept, one statement in this many is a test and never arrives.
const TEST_EVERY: usize = 4;

/// Rows tried in search of a value that is not NULL. Arbitrary.
const VALUE_DRAWS: usize = 32;

/// A user's own statements, as they are or as templates.
pub struct Statements {
    arriving: Vec<Case>,
    tests: Vec<Case>,
    /// Where fresh literals come from, if they vary.
    literals: Option<Tables>,
}

impl Statements {
    pub fn new(cases: &[Case], spec: &WorkloadSpec, vary: bool, tables: &Tables) -> Result<Self> {
        let allowed = |(_, case): &(usize, &Case)| {
            spec.tables.is_empty()
                || case
                    .query
                    .relations
                    .iter()
                    .all(|r| spec.tables.contains(&r.table))
        };
        let part = |test: bool| -> Vec<_> {
            let own = cases
                .iter()
                .enumerate()
                .filter(|(i, _)| vary || i.is_multiple_of(TEST_EVERY) == test);
            own.filter(allowed).map(|(_, case)| case.clone()).collect()
        };
        let (arriving, tests) = (part(false), part(true));
        if arriving.is_empty() || tests.is_empty() {
            let message = format!(
                "{}: too few statements on the chosen tables to train and to test",
                spec.name
            );
            return Err(SimError::Data(message));
        }
        Ok(Self {
            arriving,
            tests,
            literals: vary.then(|| tables.clone()),
        })
    }

    fn draw_from(&self, cases: &[Case], random: &mut Random) -> Case {
        let mut case = cases[random.random_range(0..cases.len())].clone();
        if let Some(part) = subplan(&case.query, random) {
            case = part.into();
        }
        let Some(tables) = &self.literals else {
            return case;
        };
        for relation in &mut case.query.relations {
            let table = &tables[&relation.table];
            relation
                .filters
                .iter_mut()
                .for_each(|filter| redraw(filter, table, random));
        }
        case.query.into()
    }
}

/// Replaces a filter's literals by values of random rows. An equality stays one.
fn redraw(filter: &mut Filter, table: &Table, random: &mut Random) {
    let column = filter.columns()[0];
    let mut value =
        || (0..VALUE_DRAWS).find_map(|_| table.value(table.random_row(random)?, column));
    match filter {
        Filter::In { values, .. } => {
            let drawn = values
                .iter()
                .map(|old| value().unwrap_or_else(|| old.clone()));
            *values = drawn.sorted().dedup().collect();
        }
        Filter::Range { low, high, .. } => {
            let (Some(one), Some(other)) = (value(), value()) else {
                return;
            };
            let other = if low == high { one.clone() } else { other };
            let set = |bound: &mut Bound<Value>, value| {
                if *bound != Bound::Unbounded {
                    *bound = Bound::Included(value);
                }
            };
            set(low, one.clone().min(other.clone()));
            set(high, one.max(other));
        }
        Filter::Distance(_) | Filter::Opaque(_) => {}
    }
}

impl Workload for Statements {
    fn draw(&self, random: &mut Random) -> Case {
        self.draw_from(&self.arriving, random)
    }

    fn draw_test(&self, random: &mut Random) -> Case {
        self.draw_from(&self.tests, random)
    }
}
