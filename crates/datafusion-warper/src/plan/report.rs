use super::{RowKey, Subplan};
use crate::tables::TableUse;

/// What one execution showed.
pub(crate) struct Report {
    pub tables: Vec<TableUse>,
    pub nodes: Vec<NodeRows>,
    pub events: Vec<PlanEvent>,
}

#[derive(Clone, Debug)]
pub(crate) struct NodeRows {
    pub key: Option<RowKey>,
    pub subplan: Option<Subplan>,
    /// `None` unless the node gave all its rows.
    pub rows: Option<f64>,
}

/// A change in how a statement is run. It holds no literal.
#[derive(Clone, Debug)]
pub(crate) struct PlanEvent {
    pub kind: &'static str,
    pub detail: String,
    /// Equal for events that are told only once.
    pub identity: u64,
}
