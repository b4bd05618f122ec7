use serde::{Deserialize, Serialize};

/// A column of one of a query's relations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnRef {
    /// A position in [`Query::relations`](crate::Query::relations).
    pub relation: usize,
    /// A position in the table's schema.
    pub column: usize,
}
