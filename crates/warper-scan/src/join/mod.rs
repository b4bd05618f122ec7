//! What exact counts and sketches of equi-joins share.
//!
//! | File | Job |
//! | --- | --- |
//! | `codes` | turns key columns into 64-bit codes |
//! | `ids` | gives codes dense numbers |
//! | `rows` | gives each row of a domain's tables the id of its key |
//! | `graph` | finds the keys between relations, and a join tree over them |
//! | `domains` | groups the keys that join with each other |
//! | `subtree` | weighs the rows of one table by their partners in others |
//! | `count` | counts acyclic joins without running them |

mod codes;
mod count;
mod domains;
mod graph;
mod ids;
mod rows;
mod subtree;
#[cfg(test)]
mod tests;

pub(crate) use codes::{KeyCodes, column_codes, mix};
pub(crate) use count::count_joins;
pub use domains::KeyDomains;
pub(crate) use graph::JoinGraph;
pub use graph::JoinKey;
pub(crate) use ids::KeyNumbers;
