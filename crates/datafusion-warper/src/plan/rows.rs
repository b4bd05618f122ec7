use std::sync::Arc;

use warper_core::{Estimate, Query, RelationSet, Source};

use super::{RowKey, Share};
use crate::simulation::Decision;

/// The estimated row count of a node, and the other facts about its rows that planning uses.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowEstimate {
    pub estimate: Option<Estimate>,
    /// Estimates that replace `estimate` for one kind of decision each.
    pub overrides: Vec<(Decision, Option<Estimate>)>,
    /// The exact count from DataFusion's statistics. Decisions prefer it to any estimate.
    pub exact: Option<f64>,
    /// Whether, for some table below the node, Warper knows only the size.
    pub blind: bool,
    /// Bytes in a row.
    pub width: f64,
    pub scans: Scans,
    /// The statistics of the keys. Set if the node is the input of a join or a window.
    pub keys: KeyMatch,
    pub key: Option<RowKey>,
    /// Set if a [`Query`] says exactly which rows these are.
    pub subplan: Option<Subplan>,
    /// Set if the node ends in a filter that cannot be evaluated on a sample.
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

    /// Removes the keys of this estimate. Call it for a node that gives only some of these rows, so
    /// that its count is not learned as the count of all of them.
    pub fn forget_identity(&mut self) {
        (self.key, self.subplan, self.share) = (None, None, None);
    }

    /// Scales the estimate, for a node that gives only the fraction `share` of these rows.
    pub fn scale(&mut self, share: f64) {
        let scaled =
            |all: Estimate| Estimate::log_normal(all.rows * share, all.sigma(), all.source);
        self.estimate = self.estimate.map(scaled);
    }

    /// The row key as a number, to be hashed into the key of another node.
    pub fn key_part(&self) -> Option<u64> {
        self.key.map(|key| key.0)
    }
}

/// Statistics of the join keys on one side of a join, or of a window's `PARTITION BY` keys.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyMatch {
    /// The fraction of this side's rows whose key occurs on the other side.
    pub matched: Option<f64>,
    /// How many integers lie between the least and the greatest key, if the key is one column.
    pub span: Option<f64>,
    /// The number of distinct keys.
    pub distinct: Option<f64>,
}

/// How many rows the table scans below a node read, and how many of those could be skipped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scans {
    /// The rows that the scans read.
    pub rows: f64,
    /// The part of `rows` that is read only as the node's output is pulled. A limit above the node
    /// can save some of these.
    pub streamed: f64,
    /// The part of `rows` that a dynamic filter is expected to skip, if the node becomes the probe
    /// side of the join above it.
    pub skippable: f64,
    /// `grouped` counts the input rows of groupings, and `sorted` those of sorts and windows.
    pub grouped: f64,
    pub sorted: f64,
    /// Set if the node is one table under its filters.
    pub filtering: Filtering,
}

/// The cost of a table's own filters. A selective key filter that runs before them saves most of
/// this cost.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Filtering {
    /// The table's rows.
    pub rows: f64,
    /// The nanoseconds that the filters take for each row.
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

    /// The scans below a join of two inputs. Only the probe side is streamed, but the sides are not
    /// chosen yet, so this takes the larger `streamed`.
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

/// The join of some of a query's relations.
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
