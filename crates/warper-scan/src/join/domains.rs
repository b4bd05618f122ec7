use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warper_core::{Query, TableId};

use super::{JoinGraph, JoinKey};

/// Groups of keys that have been seen to join with each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyDomains(Vec<BTreeSet<JoinKey>>);

impl KeyDomains {
    /// Learns the keys that `query` joins on.
    pub fn learn(&mut self, query: &Query) {
        let graph = JoinGraph::new(query);
        for a in query.all() {
            for b in graph.neighbours(a).filter(|&b| b < a) {
                self.link(graph.key(a, b), graph.key(b, a));
            }
        }
    }

    /// Learns that two keys join.
    pub fn link(&mut self, a: JoinKey, b: JoinKey) {
        if self.0.iter().any(|d| d.contains(&a) && d.contains(&b)) {
            return;
        }
        let mut merged: BTreeSet<_> = self
            .0
            .extract_if(.., |domain| domain.contains(&a) || domain.contains(&b))
            .flatten()
            .collect();
        merged.extend([a, b]);
        self.0.push(merged);
        self.0.sort_unstable();
    }

    /// Learns all the joins that `other` knows.
    pub fn merge(&mut self, other: &Self) {
        for keys in other.iter() {
            for (first, key) in keys.first().iter().cycle().zip(keys) {
                self.link((*first).clone(), key.clone());
            }
        }
    }

    /// Whether all the joins that `other` knows are known.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|keys| self.has_together(keys))
    }

    pub(crate) fn has_together(&self, keys: &BTreeSet<JoinKey>) -> bool {
        self.iter().any(|domain| keys.is_subset(domain))
    }

    /// Makes `keys` a domain of their own.
    pub(crate) fn regroup(&mut self, keys: &BTreeSet<JoinKey>) {
        self.retain(|key| !keys.contains(key));
        self.0.push(keys.clone());
        self.0.sort_unstable();
    }

    /// Forgets the keys that fail `keep`.
    pub fn retain(&mut self, mut keep: impl FnMut(&JoinKey) -> bool) {
        self.0.iter_mut().for_each(|keys| keys.retain(&mut keep));
        self.0.retain(|keys| !keys.is_empty());
    }

    /// The keys of each domain.
    pub fn iter(&self) -> impl Iterator<Item = &BTreeSet<JoinKey>> {
        self.0.iter()
    }

    /// The keys of one table.
    pub fn keys_of(&self, table: &TableId) -> impl Iterator<Item = &JoinKey> {
        self.iter().flatten().filter(move |key| key.table == *table)
    }
}
