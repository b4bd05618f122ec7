use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warper_core::TableId;

use super::key::{KeyOverlap, KeySketch};
use super::table::TableSketch;
use crate::{JoinKey, KeyDomains};

/// The sketches of some tables, with bins for the keys on which they join. Clones share memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sketches {
    pub(super) tables: BTreeMap<TableId, Arc<TableSketch>>,
    pub(super) domains: KeyDomains,
}

impl Sketches {
    /// The sketch of one table.
    pub fn table(&self, table: &TableId) -> Option<&TableSketch> {
        self.tables.get(table).map(Arc::as_ref)
    }

    /// The keys that the sketches were built for.
    pub fn domains(&self) -> &KeyDomains {
        &self.domains
    }

    /// Drops the sketches of the tables that fail `keep`.
    pub fn retain(&mut self, mut keep: impl FnMut(&TableId) -> bool) {
        self.tables.retain(|table, _| keep(table));
        self.domains.retain(|key| keep(&key.table));
    }

    /// These sketches, with those of `other` in place of any of the same tables.
    pub fn overlaid_with(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.retain(|table| other.table(table).is_none());
        merged.tables.extend(other.tables.clone());
        merged.domains.merge(&other.domains);
        merged
    }

    /// How the rows of two keys pair up, if they were binned together.
    pub fn overlap(&self, left: &JoinKey, right: &JoinKey) -> Option<KeyOverlap<'_>> {
        KeyOverlap::new(self.key(left)?, self.key(right)?)
    }

    pub(super) fn key(&self, key: &JoinKey) -> Option<&KeySketch> {
        self.table(&key.table)?.key(&key.columns)
    }
}
