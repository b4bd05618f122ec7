use itertools::Itertools;
use warper_core::{RelationSet, fingerprint};

use super::RegionEstimates;
use crate::bind::column_numbers;
use crate::plan::RowKey;

/// Leaves with the same row key are told apart by their neighbours up to this many joins away.
const MAX_ROUNDS: usize = 8;

impl RegionEstimates<'_> {
    /// The row key of the join of `leaves`. It is equal for joins of the same inputs on the same
    /// conditions, in any order.
    pub(super) fn key(&self, leaves: RelationSet) -> Option<RowKey> {
        if leaves.len() == 1 {
            return self.leaves[leaves.first()?].rows.key;
        }
        *(self.keys.borrow_mut().entry(leaves)).or_insert_with(|| self.key_of_join(leaves))
    }

    fn key_of_join(&self, leaves: RelationSet) -> Option<RowKey> {
        let mut key = 0u64;
        let mut add = |part: u64| key = key.wrapping_add(part);
        for leaf in leaves {
            let own = self.leaves[leaf].rows.key_part()?;
            let attachment = self.attachments[leaf].as_ref();
            add(attachment.map_or(Some(own), |how| Some(fingerprint(&(own, how.key?))))?);
        }
        for mut members in self.joined_classes(leaves) {
            let sum = members.try_fold(0u64, |sum, m| Some(sum.wrapping_add(m.column.id?)));
            add(fingerprint(&sum?));
        }
        for condition in self.conditions_within(leaves) {
            add(self.conditions[condition]?);
        }
        self.occurrences(leaves).into_iter().flatten().for_each(add);
        Some(RowKey(key))
    }

    /// Gives each leaf a number that depends on how it is joined, if some of `leaves` have the same
    /// row key. Two aliases of one table are an example: their columns have the same ids, so the
    /// ids alone cannot tell them apart.
    pub(super) fn occurrences(&self, leaves: RelationSet) -> Option<Vec<u64>> {
        let own = |leaf: usize| self.leaves[leaf].rows.key_part();
        let keys = leaves.filter_map(own);
        if keys.sorted_unstable().tuple_windows().all(|(a, b)| a != b) {
            return None;
        }
        let links = self.links(leaves);
        let mut colours = vec![0; self.leaves.len()];
        leaves.for_each(|leaf| colours[leaf] = own(leaf).unwrap_or(0));
        for _ in 0..leaves.len().min(MAX_ROUNDS) {
            let before = colours.clone();
            leaves.for_each(|leaf| colours[leaf] = fingerprint(&before[leaf]));
            for link in &links {
                let ends = link
                    .iter()
                    .map(|&(leaf, role)| fingerprint(&(before[leaf], role)));
                let whole = ends.fold(0, u64::wrapping_add);
                for &(leaf, role) in link {
                    colours[leaf] = colours[leaf].wrapping_add(fingerprint(&(whole, role)));
                }
            }
        }
        Some(colours)
    }

    /// For each class and condition within `leaves`, the leaves that it reads, and in what role.
    fn links(&self, leaves: RelationSet) -> Vec<Vec<(usize, u64)>> {
        let region = &self.bound.region;
        let read = |key: Option<u64>, slots: Vec<usize>| {
            let slots = slots.into_iter().enumerate();
            let ends = slots.map(|(at, slot)| (region.leaf_of(slot), fingerprint(&(key, at))));
            ends.filter(|(leaf, _)| leaves.contains(*leaf))
                .collect_vec()
        };
        let classes = self.joined_classes(leaves);
        let classes =
            classes.map(|class| class.map(|m| (m.leaf, m.column.id.unwrap_or(0))).collect());
        let conditions = self.conditions_within(leaves);
        let conditions = conditions.map(|at| {
            read(
                self.conditions[at],
                column_numbers(&region.conditions[at].expr),
            )
        });
        let attachments = leaves.filter_map(|leaf| {
            let join = region.leaves[leaf].attachment.as_ref()?;
            let exprs = join.on.iter().flat_map(|key| [&key.left, &key.right]);
            let slots = exprs.chain(&join.filter).flat_map(column_numbers);
            Some(read(self.attachments[leaf].as_ref()?.key, slots.collect()))
        });
        classes.chain(conditions).chain(attachments).collect()
    }
}
