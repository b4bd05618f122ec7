use std::ops::Bound;

use itertools::Itertools;
use rand::RngExt;
use warper_core::{Filter, Query, Random, TableId, Value};

use super::joins::subplan;
use super::{Case, Workload, WorkloadSpec};
use crate::table::{Table, Tables};
use crate::{Result, SimError};

/// Of the statements that run as written, one in this many is a test and never arrives.
const TEST_EVERY: usize = 4;

/// Rows tried in search of a value that is not NULL. Arbitrary.
const VALUE_DRAWS: usize = 32;

/// One statement of a user's SQL.
#[derive(Clone)]
pub struct OwnStatement {
    pub case: Case,
    /// The tables that it reads.
    pub tables: Vec<TableId>,
}

/// What becomes of a statement of plain filters and inner joins. Any other runs as written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatementUse {
    /// It runs as written too.
    Written,
    /// It runs as written, and every statement both arrives and is a test.
    Repeated,
    /// It runs as written, but now and then a connected part of it arrives.
    WrittenOrParts,
    /// It or a part of it gets fresh literals.
    Templates,
}

/// A user's own statements, as they are or as templates.
pub struct Statements {
    arriving: Vec<Case>,
    tests: Vec<Case>,
    statement_use: StatementUse,
    /// Where fresh literals come from.
    tables: Tables,
}

impl Statements {
    pub fn new(
        statements: &[OwnStatement],
        spec: &WorkloadSpec,
        statement_use: StatementUse,
        tables: &Tables,
    ) -> Result<Self> {
        let is_allowed = |table| spec.tables.is_empty() || spec.tables.contains(table);
        let (mut arriving, mut tests) = (Vec::new(), Vec::new());
        for (position, OwnStatement { case, tables }) in statements.iter().enumerate() {
            if !tables.iter().all(is_allowed) {
                continue;
            }
            let is_template =
                statement_use == StatementUse::Templates && plain_query(case).is_some();
            let is_both = is_template || statement_use == StatementUse::Repeated;
            let is_test = position.is_multiple_of(TEST_EVERY);
            if is_both || is_test {
                tests.push(case.clone());
            }
            if is_both || !is_test {
                arriving.push(case.clone());
            }
        }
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
            statement_use,
            tables: tables.clone(),
        })
    }

    fn draw_from(&self, cases: &[Case], may_be_part: bool, random: &mut Random) -> Case {
        let case = &cases[random.random_range(0..cases.len())];
        let whole = match plain_query(case) {
            Some(whole) if may_be_part => whole,
            _ => return case.clone(),
        };
        let part = subplan(whole, random);
        if self.statement_use != StatementUse::Templates {
            return part.map_or_else(|| case.clone(), Case::from);
        }
        let mut query = part.unwrap_or_else(|| whole.clone());
        for relation in &mut query.relations {
            let table = &self.tables[&relation.table];
            relation
                .filters
                .iter_mut()
                .for_each(|filter| redraw(filter, table, random));
        }
        query.into()
    }
}

/// Whether `filter` is a comparison or an IN list.
pub fn is_plain(filter: &Filter) -> bool {
    matches!(filter, Filter::Range { .. } | Filter::In { .. })
}

/// The query of `case`, if a plan can be built from it without the SQL.
fn plain_query(case: &Case) -> Option<&Query> {
    let query = case.query.as_ref()?;
    let mut filters = query.relations.iter().flat_map(|own| &own.filters);
    (query.residuals.is_empty() && filters.all(is_plain)).then_some(query)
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
        let may_be_part = matches!(
            self.statement_use,
            StatementUse::WrittenOrParts | StatementUse::Templates
        );
        self.draw_from(&self.arriving, may_be_part, random)
    }

    fn draw_test(&self, random: &mut Random) -> Case {
        self.draw_from(
            &self.tests,
            self.statement_use == StatementUse::Templates,
            random,
        )
    }
}
