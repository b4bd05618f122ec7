use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use warper_core::{TableId, fingerprint};

use super::origin::TRANSIENT;
use super::{Table, is_transient, plain_name};

/// The tables to forget: all tables of one name, except those that are known to be other tables.
///
/// A table's id changes with its schema and location, so only the name finds its earlier forms.
/// This type is saved in the state, and so holds only hashes.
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
        is_named && !self.spared.contains(&fingerprint(id)) || lists(id, self.name)
    }

    /// Keeps one entry for each name, since an app may drop the same table at every request.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|other| other.name == self.name) {
            Some(other) => other.spared.retain(|id| self.spared.contains(id)),
            None => all.push(self),
        }
    }
}

/// The id of an imaginary table, under which something that was learned from `tables` is kept. It
/// is forgotten with any of those tables.
///
/// The id starts with the first table's name, and lists hashes of the other names. It also lists
/// the hashed id of each table that is identified by its content, since a table with other rows may
/// take over such an id.
pub(crate) fn imaginary_id(tables: &[&Table], hash: u64) -> Option<TableId> {
    let first = tables.first()?.name();
    let names = tables.iter().map(|table| table.name());
    let names = names
        .filter(|name| *name != first)
        .unique()
        .map(fingerprint);
    let by_content = tables.iter().filter(|table| table.is_known_by_content());
    let listed = names.chain(by_content.map(|table| fingerprint(&table.id)));
    let listed = listed.format_with("", |hash, f| f(&format_args!("+{hash:x}")));
    let mut id = format!("{first}@{hash:016x}{listed}");
    if tables.iter().any(|table| is_transient(&table.id)) {
        id.push(TRANSIENT);
    }
    Some(id.as_str().into())
}

/// Whether `id` is `table` itself, or an imaginary table that was learned from it. `table` must be
/// identified by its content.
pub(crate) fn rests_on(id: &TableId, table: &TableId) -> bool {
    id == table || lists(id, fingerprint(table))
}

fn lists(id: &TableId, hash: u64) -> bool {
    let hashes = id.as_str()[plain_name(id).len()..].trim_end_matches(TRANSIENT);
    let mut listed = hashes.split('+').skip(1);
    listed.any(|own| u64::from_str_radix(own, 16) == Ok(hash))
}
