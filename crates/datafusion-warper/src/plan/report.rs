use std::collections::BTreeMap;
use std::sync::Arc;

use warper_core::TableId;

use super::{RowEstimate, RowKey, Share, Subplan};
use crate::tables::TableUse;

/// What one execution showed.
#[derive(Clone, Default)]
pub(crate) struct Report {
    pub tables: Vec<TableUse>,
    /// The sizes that their providers gave.
    pub table_rows: BTreeMap<TableId, f64>,
    /// Whether Warper may not read one of them.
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
    /// The rows that it gave, if a dynamic filter may have kept others out.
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

/// A change in how a statement is run. It holds no literal.
#[derive(Clone, Debug)]
pub(crate) struct PlanEvent {
    pub kind: &'static str,
    pub detail: String,
    /// Equal for events that are told only once.
    pub identity: u64,
}
