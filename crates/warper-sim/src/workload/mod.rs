//! Sources of random queries.
//!
//! `ranges` draws filters over the joins that `joins` draws, `searches` draws distance searches,
//! and `statements` draws from a user's SQL.

mod joins;
mod ranges;
mod searches;
mod statements;

use std::sync::Arc;

use warper_core::{Query, Random, TableId};

pub use joins::Joins;
pub use ranges::Ranges;
pub use searches::{SearchFeatures, Searches};
pub use statements::{OwnStatement, StatementUse, Statements, is_plain};

/// A query of a workload.
#[derive(Clone, Debug, Hash)]
pub struct Case {
    /// What models and annotators see, unless the statement is more than filters and inner joins.
    pub query: Option<Query>,
    /// What DataFusion runs, if that is not the data set's aggregates over `query`.
    pub sql: Option<Arc<str>>,
}

impl From<Query> for Case {
    fn from(query: Query) -> Self {
        Self {
            query: Some(query),
            sql: None,
        }
    }
}

/// A workload as a scenario names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadSpec {
    /// A name such as `w34`, or the path of some SQL.
    pub name: String,
    /// The tables that its queries may read. Empty allows all.
    pub tables: Vec<TableId>,
}

/// A distribution of queries.
pub trait Workload: Send + Sync {
    /// A query to train on, or to arrive.
    fn draw(&self, random: &mut Random) -> Case;

    /// A query to test on.
    fn draw_test(&self, random: &mut Random) -> Case {
        self.draw(random)
    }
}
