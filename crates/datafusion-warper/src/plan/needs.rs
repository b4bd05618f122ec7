use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warper_core::{Filter, Query, Residual, TableId};
use warper_scan::KeyDomains;
use warper_vector::VectorColumn;

use crate::tables::{Table, TableUse};

/// The tables, join keys and vector columns of a statement.
#[derive(Default)]
pub(crate) struct StatisticsNeeded {
    pub tables: Vec<TableUse>,
    /// The row count of each table, where its provider declares one.
    pub table_rows: BTreeMap<TableId, f64>,
    pub keys: KeyDomains,
    pub vectors: BTreeSet<VectorColumn>,
    /// The `Query` of each of the statement's regions.
    pub queries: Vec<Arc<Query>>,
}

impl StatisticsNeeded {
    /// The columns of `table` that decide the sizes of its joins: its join keys, and the columns
    /// that filters and join conditions read. The set is empty for a table that is not joined.
    pub fn deciding_columns(&self, table: &TableId) -> BTreeSet<usize> {
        let keys = self.keys.keys_of(table).flat_map(|key| &key.columns);
        let mut columns: BTreeSet<_> = keys.copied().collect();
        if columns.is_empty() {
            return columns;
        }
        for query in &self.queries {
            let relations = query.relations.iter().filter(|own| own.table == *table);
            columns.extend(
                relations
                    .flat_map(|own| &own.filters)
                    .flat_map(Filter::columns),
            );
            let read = query
                .residuals
                .iter()
                .filter_map(Residual::opaque)
                .flat_map(|own| &own.columns);
            let read = read.filter(|read| query.relations[read.relation].table == *table);
            columns.extend(read.map(|read| read.column));
        }
        columns
    }

    pub fn add_table(&mut self, table: &Arc<Table>, rows: Option<f64>) {
        (self.table_rows).extend(rows.map(|rows| (table.id.clone(), rows)));
        let mut known = self.tables.iter();
        if !known.any(|used| Arc::ptr_eq(&used.table, table)) {
            self.tables.push(TableUse::new(table));
        }
    }
}
