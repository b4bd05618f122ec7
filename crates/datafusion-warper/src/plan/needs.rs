use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warper_core::TableId;
use warper_scan::KeyDomains;
use warper_vector::VectorColumn;

use crate::tables::{Table, TableUse};

/// The tables, join keys and vector columns of a statement.
#[derive(Default)]
pub(crate) struct StatisticsNeeded {
    pub tables: Vec<TableUse>,
    /// The sizes that their providers declare.
    pub table_rows: BTreeMap<TableId, f64>,
    pub keys: KeyDomains,
    pub vectors: BTreeSet<VectorColumn>,
}

impl StatisticsNeeded {
    pub fn add_table(&mut self, table: &Arc<Table>, rows: Option<f64>) {
        (self.table_rows).extend(rows.map(|rows| (table.id.clone(), rows)));
        let mut known = self.tables.iter();
        if !known.any(|used| Arc::ptr_eq(&used.table, table)) {
            self.tables.push(TableUse::new(table));
        }
    }
}
