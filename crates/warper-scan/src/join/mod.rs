//! Exact counts of equi-joins, and the parts of that work that sketches share.
//!
//! A *domain* is a group of keys that have been joined with each other. A *code* is a 64-bit
//! stand-in for a key's value, and an *id* is a small dense number for a code.
//!
//! | File | Job |
//! | --- | --- |
//! | `codes` | turns key columns into codes |
//! | `ids` | gives codes their ids |
//! | `rows` | gives each row of a domain's tables the id of its key |
//! | `graph` | finds the keys between relations, and a join tree over them |
//! | `domains` | groups the keys that join with each other |
//! | `subtree` | weights the rows of one table by their matches in others |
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
