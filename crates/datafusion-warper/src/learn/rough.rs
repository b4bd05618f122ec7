//! Rough sketches, from which a first query is planned while large tables are still being sketched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warper_core::TableId;

use super::Worker;

impl Worker {
    /// Publishes a snapshot with rough sketches of the `columns` that queries wait for. Rough
    /// sketches never enter the draft, so nothing is learned from them or saved, and the next
    /// snapshot replaces them.
    pub fn publish_rough(&mut self, columns: &BTreeMap<TableId, BTreeSet<usize>>) {
        let sketches =
            (self.draft.sketches).with_rough(&self.sources(), columns, &self.sketch_options());
        let mut snapshot = self.draft.clone();
        let is_rough =
            |table| sketches.table(table).is_some() && snapshot.sketches.table(table).is_none();
        if columns.keys().any(is_rough) {
            // The model knows only the sketches that it was trained on.
            (snapshot.sketches, snapshot.model) = (Arc::new(sketches), None);
        }
        self.publish_snapshot(snapshot);
    }
}
