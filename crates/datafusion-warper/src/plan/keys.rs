//! Keys that identify plan nodes, their rows and whole statements.
//!
//! Equal keys do not prove that two plans give the same result. Only `LogicalPlan`'s equality does.

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use warper_core::fingerprint;

/// The address of a node of a logical plan. It is valid only while that plan is borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(usize);

impl NodeId {
    pub fn of(plan: &LogicalPlan) -> Self {
        Self(std::ptr::from_ref(plan).addr())
    }
}

/// A hash that is equal for nodes that give the same number of rows from the same data. It ignores
/// the order of joins, the output columns and the aggregate functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RowKey(pub u64);

impl RowKey {
    /// Hashes a node's `kind` with the keys of its `parts`. Gives `None` if any part has no key.
    pub fn combine(kind: &str, parts: impl IntoIterator<Item = Option<u64>>) -> Option<Self> {
        let parts: Option<Vec<u64>> = parts.into_iter().collect();
        Some(Self(fingerprint(&(kind, parts?))))
    }
}

/// A hash that is equal for statements that do the same work. It covers the whole plan, its tables
/// and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TimingKey(pub u64);
