//! What the planner tells the cache about a scan.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExprRef;

use crate::demand::Statement;
use crate::key::StoredFile;

/// How one scan is to use the cache.
#[derive(Clone, Default)]
pub struct Request {
    /// The statement that the scan belongs to. With `None`, the scan uses what is cached, but adds
    /// no entries and records no use.
    pub statement: Option<Statement>,
    /// The conditions by which the scan may drop rows.
    pub tests: RowTests,
    /// Called for each row group that the scan reads.
    pub listener: Option<Listener>,
}

/// Conditions on a scan's rows, in terms of all its table's columns.
#[derive(Clone, Default)]
pub struct RowTests {
    /// Conditions that are applied above the scan, so that the scan may drop their failing rows.
    pub above: Vec<PhysicalExprRef>,
    /// Whether `above` includes everything that DataFusion's reader would test, so that the
    /// reader's own filter is only an optimisation.
    pub covers_reader: bool,
    /// How many partitions evaluate the conditions in `above`.
    pub partitions: usize,
    /// Tells whether one of the caller's own expressions can raise an error only if a child does.
    pub is_harmless: Option<fn(&PhysicalExprRef) -> bool>,
}

/// How many of a row group's columns came from memory, and how many from its file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lookups {
    /// From memory.
    pub hits: usize,
    /// From the file.
    pub misses: usize,
}

/// A callback that receives the hits and misses of a row group.
pub type Listener = Arc<dyn Fn(&StoredFile, Lookups) + Send + Sync>;
