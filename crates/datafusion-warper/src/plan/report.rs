use std::collections::BTreeMap;
use std::sync::Arc;

use warper_core::TableId;

use super::{RowEstimate, RowKey, Share, Subplan};
use crate::tables::TableUse;

/// The row counts and events of one execution.
#[derive(Clone, Default)]
pub(crate) struct Report {
    pub tables: Vec<TableUse>,
    /// The row count of each table, where its provider gave one.
    pub table_rows: BTreeMap<TableId, f64>,
    /// Whether one of the tables is a table that Warper may not scan.
    pub has_unread_table: bool,
    pub nodes: Vec<NodeRows>,
    pub events: Vec<PlanEvent>,
}

#[derive(Clone, Debug)]
pub(crate) struct NodeRows {
    pub key: Option<RowKey>,
    pub subplan: Option<Subplan>,
    pub share: Option<Arc<Share>>,
    /// `None` unless the node gave all its rows.
    pub rows: Option<f64>,
    /// A lower bound: the rows that the node gave, if a dynamic filter may have removed others.
    pub at_least: Option<f64>,
}

impl NodeRows {
    pub fn uncounted(rows: &RowEstimate) -> Self {
        Self {
            key: rows.key,
            subplan: rows.subplan.clone(),
            share: rows.share.clone(),
            rows: None,
            at_least: None,
        }
    }
}

/// A change in how a statement is run. It holds none of the statement's literals.
#[derive(Clone, Debug)]
pub(crate) struct PlanEvent {
    pub kind: &'static str,
    pub detail: String,
    /// Events with the same identity are reported only once.
    pub identity: u64,
}
