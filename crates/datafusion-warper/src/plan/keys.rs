//! None of these says that two plans give the same result. Only `LogicalPlan`'s equality does.

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use warper_core::fingerprint;

/// A node of a logical plan, for as long as that plan is borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(usize);

impl NodeId {
    pub fn of(plan: &LogicalPlan) -> Self {
        Self(std::ptr::from_ref(plan).addr())
    }
}

/// Equal for nodes that give equally many rows from the same data. It ignores the order of joins,
/// the output columns and the aggregate functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RowKey(pub u64);

impl RowKey {
    /// The key of a node of some kind, unless one of its parts has none.
    pub fn combine(kind: &str, parts: impl IntoIterator<Item = Option<u64>>) -> Option<Self> {
        let parts: Option<Vec<u64>> = parts.into_iter().collect();
        Some(Self(fingerprint(&(kind, parts?))))
    }
}

/// Equal for statements that do the same work: the whole plan, its tables and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TimingKey(pub u64);
