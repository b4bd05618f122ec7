//! What the planner says of a scan.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExprRef;

use crate::demand::Statement;
use crate::key::StoredFile;

/// How one scan is to use the cache.
#[derive(Clone, Default)]
pub struct Request {
    /// Without a statement the scan uses what is held, and changes nothing.
    pub statement: Option<Statement>,
    /// The conditions by which the scan may drop rows.
    pub tests: RowTests,
    /// Is told of each row group that the scan reads.
    pub listener: Option<Listener>,
}

/// Conditions on a scan's rows, in terms of all its table's columns.
#[derive(Clone, Default)]
pub struct RowTests {
    /// Those whose failing rows would be dropped above the scan.
    pub above: Vec<PhysicalExprRef>,
    /// Whether those cover all that DataFusion's reader would test, which then only saves work.
    pub covers_reader: bool,
    /// The partitions in which they run above the scan.
    pub partitions: usize,
    /// Says if an expression of the caller's own kind fails only where its children do.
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

/// A function that is told of lookups.
pub type Listener = Arc<dyn Fn(&StoredFile, Lookups) + Send + Sync>;
