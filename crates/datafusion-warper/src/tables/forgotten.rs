use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warper_core::{TableId, fingerprint};

use super::plain_name;

/// The tables of one name, less those that are known to be other tables.
///
/// An id changes with a table's schema and location, so only the name finds its earlier forms.
/// This is stored, and so holds only hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forgotten {
    name: u64,
    spared: BTreeSet<u64>,
}

impl Forgotten {
    pub fn new<'a>(name: &str, spared: impl IntoIterator<Item = &'a TableId>) -> Self {
        Self {
            name: fingerprint(name),
            spared: spared.into_iter().map(fingerprint).collect(),
        }
    }

    pub fn covers(&self, id: &TableId) -> bool {
        fingerprint(plain_name(id)) == self.name && !self.spared.contains(&fingerprint(id))
    }

    /// Keeps one entry for each name, since an app may drop the same table at every request.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|other| other.name == self.name) {
            Some(other) => other.spared.retain(|id| self.spared.contains(id)),
            None => all.push(self),
        }
    }
}
