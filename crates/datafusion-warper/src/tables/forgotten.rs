use std::collections::BTreeSet;

use itertools::Itertools;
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
        let is_named = fingerprint(plain_name(id)) == self.name;
        is_named && !self.spared.contains(&fingerprint(id)) || self.is_among_others(id)
    }

    /// The id of something that was learned from `tables`, and is forgotten with any of them.
    pub fn with_any(tables: &[&TableId], hash: u64) -> Option<TableId> {
        let first = plain_name(tables.first()?);
        let names = tables.iter().map(|table| plain_name(table));
        let others = names.filter(|name| *name != first).unique();
        let others = others.format_with("", |name, f| f(&format_args!("+{:x}", fingerprint(name))));
        Some(format!("{first}@{hash:016x}{others}").as_str().into())
    }

    fn is_among_others(&self, id: &TableId) -> bool {
        let hashes = &id.as_str()[plain_name(id).len()..];
        let mut others = hashes.split('+').skip(1);
        others.any(|name| u64::from_str_radix(name, 16) == Ok(self.name))
    }

    /// Keeps one entry for each name, since an app may drop the same table at every request.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|other| other.name == self.name) {
            Some(other) => other.spared.retain(|id| self.spared.contains(id)),
            None => all.push(self),
        }
    }
}
