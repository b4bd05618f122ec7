//! The data sets that scenarios run on, and the changes that drift them.
//!
//! This file has the trait `DataSet`. `relational` implements it for tables with range filters and
//! equi-joins, which `tpch`, `tpch_joins`, `imdb`, `single` (one table) and `own` (a user's tables,
//! with `own_sql`) supply. `vectors` implements it for distance searches. `change` alters the
//! tables.

mod change;
mod imdb;
mod own;
mod own_sql;
mod relational;
mod single;
mod tpch;
mod tpch_joins;
pub mod vectors;

use std::sync::Arc;

use tokio::runtime::Handle;
use warper_core::{Annotator, Featurizer, Query, RangeFeaturizer, RelationSet, TableId};

pub use change::{Calendar, apply};

use crate::Result;
use crate::scenario::{DataKind, Scenario, Setting};
pub use crate::table::{Table, Tables};
use crate::workload::{Case, Workload, WorkloadSpec};

/// Tables, the queries that are asked of them, and how those are counted.
pub trait DataSet: Send + Sync {
    /// What the data is, and whether it was generated.
    fn provenance(&self) -> String;

    /// Every row, before any drift.
    fn tables(&self) -> &Tables;

    /// What each of an arm's models serves. Most data sets need one model.
    fn scopes(&self) -> &[Scope];

    /// A workload, which may draw its literals from `tables`.
    fn workload(&self, spec: &WorkloadSpec, tables: &Tables) -> Result<Box<dyn Workload>>;

    /// Counts queries on one version of the tables.
    fn annotator(&self, tables: &Tables) -> Result<Arc<dyn Annotator>>;

    /// When rows arrive.
    fn calendar(&self) -> Calendar {
        Calendar::default()
    }

    /// Each statement of the user's that no arm runs, with the reason.
    fn left_out(&self) -> &[String] {
        &[]
    }

    /// The aggregates that `query` computes when it is timed.
    fn select_list(&self, _query: &Query) -> Vec<String> {
        vec!["count(*)".into()]
    }
}

/// What one model serves.
#[derive(Clone)]
pub struct Scope {
    /// The one table whose filters it estimates, or `None` if it estimates whole queries.
    pub table: Option<TableId>,
    /// Turns the model's queries into feature vectors.
    pub featurizer: Arc<dyn Featurizer>,
    /// The columns that its queries filter by range.
    pub ranges: RangeFeaturizer,
    /// The pairs of columns that its queries join on.
    pub joins: Vec<[(TableId, usize); 2]>,
}

impl Scope {
    /// Whether its queries can read `table`.
    pub(crate) fn covers(&self, table: &TableId) -> bool {
        self.table.as_ref().is_none_or(|own| own == table)
    }

    /// The part of `case` that the model is asked about, if any.
    pub(crate) fn part(&self, case: &Case) -> Option<Query> {
        let query = case.query.as_ref()?;
        let Some(table) = &self.table else {
            return Some(query.clone());
        };
        let relation = query.relations.iter().position(|r| r.table == *table)?;
        Some(query.restrict(RelationSet::of(relation)))
    }
}

/// Generates or reads the scenario's data.
pub fn open(scenario: &Scenario, runtime: &Handle) -> Result<Box<dyn DataSet>> {
    Ok(match scenario.data.kind {
        DataKind::Tpch if scenario.settings == [Setting::Plan] => {
            Box::new(tpch_joins::generate(scenario)?)
        }
        DataKind::Tpch => Box::new(tpch::generate(scenario)?),
        DataKind::Imdb => Box::new(runtime.block_on(imdb::open(scenario))?),
        DataKind::Poker => Box::new(single::deal(scenario)?),
        DataKind::File => Box::new(runtime.block_on(single::read(scenario))?),
        DataKind::Vectors => Box::new(runtime.block_on(vectors::open(scenario))?),
        DataKind::Tables => Box::new(runtime.block_on(own::read(scenario))?),
    })
}

/// The path that `data.path` names.
fn path(scenario: &Scenario) -> Option<std::path::PathBuf> {
    let path = scenario.data.path.as_ref()?;
    Some(scenario.source.path("data.path", path))
}
