//! The tables that queries have used.
//!
//! | File | Job |
//! | --- | --- |
//! | `registry` | tells tables apart, and holds their providers weakly |
//! | `source` | reads a table for sketches and counts, within a budget |
//! | `version` | fingerprints a table's content |

mod registry;
mod source;
mod version;

pub(crate) use registry::{Storage, Table, TableUse, Tables, plain_name};
pub(crate) use source::{Reader, TableSource};
pub(crate) use version::{BatchHashes, Version};
