use std::sync::Arc;

use warper_core::{Estimate, Query, RelationSet, Source};

use super::{RowKey, Share};
use crate::simulation::Decision;

/// What is known of a node's rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowEstimate {
    pub estimate: Option<Estimate>,
    /// Estimates that replace it in one decision each.
    pub overrides: Vec<(Decision, Option<Estimate>)>,
    /// The count that DataFusion knows, which replaces any estimate in decisions.
    pub exact: Option<f64>,
    /// Whether nothing is known of some table below but its size.
    pub blind: bool,
    /// Bytes in a row.
    pub width: f64,
    pub scans: Scans,
    /// Set for the input of a join or a window.
    pub keys: KeyMatch,
    pub key: Option<RowKey>,
    /// Set if a [`Query`] says exactly which rows these are.
    pub subplan: Option<Subplan>,
    /// Set if the last step to these rows is a filter that no sketch can try.
    pub share: Option<Arc<Share>>,
    /// Why the estimate is missing or a guess. Only `EXPLAIN` fills it.
    pub doubt: Option<String>,
}

impl RowEstimate {
    pub fn estimate_for(&self, decision: Decision) -> Option<Estimate> {
        let own = self.overrides.iter().find(|(to, _)| *to == decision);
        let exact = self
            .exact
            .map(|rows| Estimate::point(rows, Source::Observed));
        exact.or(own.map_or(self.estimate, |(_, estimate)| *estimate))
    }

    /// For a node that leaves some of these rows out, so that its count is not taken for theirs.
    pub fn forget_identity(&mut self) {
        (self.key, self.subplan, self.share) = (None, None, None);
    }

    /// For a node that gives only a `share` of these rows.
    pub fn scale(&mut self, share: f64) {
        let scaled =
            |all: Estimate| Estimate::log_normal(all.rows * share, all.sigma(), all.source);
        self.estimate = self.estimate.map(scaled);
    }

    /// The key, as a part of another.
    pub fn key_part(&self) -> Option<u64> {
        self.key.map(|key| key.0)
    }
}

/// The keys of one side of a join, or those that partition a window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyMatch {
    /// The share of its rows whose key the other side has.
    pub matched: Option<f64>,
    /// How many integers lie between its least and greatest key, if it has one key column.
    pub span: Option<f64>,
    /// How many different keys it has.
    pub distinct: Option<f64>,
}

/// The reading of tables below a node.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scans {
    /// The rows that are read.
    pub rows: f64,
    /// Those of them that are read as the node's own are asked for, so that a limit saves a part.
    pub streamed: f64,
    /// Those of them that a dynamic filter is expected to skip, if the join above probes the node.
    pub skippable: f64,
    /// The rows that groupings take in, and those that sorts and windows do.
    pub grouped: f64,
    pub sorted: f64,
    /// Set if the node is one table under its filters.
    pub filtering: Filtering,
}

/// The work of a table's own filters, most of which a selective key filter saves by going first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Filtering {
    /// The table's rows.
    pub rows: f64,
    /// The time for each.
    pub nanos: f64,
}

impl Scans {
    pub fn of_table(rows: f64, filtering: Filtering) -> Self {
        Self {
            rows,
            streamed: rows,
            filtering,
            ..Self::default()
        }
    }

    /// The scans below a join, which streams one side only. Which is not yet known.
    pub fn joined(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            streamed: self.streamed.max(other.streamed),
            grouped: self.grouped + other.grouped,
            sorted: self.sorted + other.sorted,
            ..Self::default()
        }
    }
}

/// A sub-plan of a query.
#[derive(Clone, Debug)]
pub(crate) struct Subplan {
    pub query: Arc<Query>,
    pub relations: RelationSet,
}

impl Subplan {
    pub fn to_query(&self) -> Query {
        self.query.restrict(self.relations)
    }
}
