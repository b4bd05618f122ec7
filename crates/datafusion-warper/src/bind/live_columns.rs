use warper_core::RelationSet;

use super::{Member, Region, column_numbers};

/// Which of a region's columns each of its joins must pass on.
pub(crate) struct LiveColumns {
    /// For each slot, the leaves that must be joined before it can be dropped. `None` if the region
    /// outputs it.
    needed_until: Vec<Option<RelationSet>>,
    /// For each class, each member's leaf and slots.
    classes: Vec<Vec<(usize, Vec<usize>)>>,
    /// For each class, the leaves that join on it, attachments included.
    users: Vec<RelationSet>,
}

impl LiveColumns {
    pub(super) fn new(region: &Region) -> Self {
        let classes = region.classes.iter().map(|class| {
            let members = class.iter();
            members.map(|m| (m.leaf, column_numbers(&m.expr))).collect()
        });
        let mut live = Self {
            needed_until: vec![Some(RelationSet::EMPTY); region.fields.len()],
            classes: classes.collect(),
            users: region
                .classes
                .iter()
                .map(|class| leaves_of(class))
                .collect(),
        };
        for condition in &region.conditions {
            live.need(column_numbers(&condition.expr), condition.requires);
        }
        for (at, leaf) in region.leaves.iter().enumerate() {
            if let Some(join) = &leaf.attachment {
                let classes = join.on.iter().filter_map(|key| key.class);
                classes.for_each(|class| live.users[class] |= RelationSet::of(at));
                let slots = join.fixed_exprs().flat_map(column_numbers);
                live.need(slots, join.requires | RelationSet::of(at));
            }
        }
        (region.outputs.iter()).for_each(|&slot| live.needed_until[slot] = None);
        live
    }

    fn need(&mut self, slots: impl IntoIterator<Item = usize>, until: RelationSet) {
        for slot in slots {
            self.needed_until[slot] = self.needed_until[slot].map(|leaves| leaves | until);
        }
    }

    /// The members of a class that stand for it in a join of `leaves`. Once two leaves have been
    /// joined on the class, all its members are equal and one is enough.
    pub fn representatives(&self, class: usize, leaves: RelationSet) -> Vec<usize> {
        let class = &self.classes[class];
        let mut members: Vec<_> = (0..class.len())
            .filter(|&m| leaves.contains(class[m].0))
            .collect();
        if members.iter().any(|&m| class[m].0 != class[members[0]].0) {
            members.truncate(1);
        }
        members
    }

    /// The slots that a join of `leaves` must output, in order.
    pub fn slots(&self, region: &Region, leaves: RelationSet) -> Vec<usize> {
        let slots = leaves.flat_map(|leaf| region.leaves[leaf].slots.clone());
        if leaves
            .into_iter()
            .all(|leaf| region.leaves[leaf].attachment.is_some())
        {
            return slots.collect();
        }
        let mut live: Vec<_> = slots
            .filter(|&slot| self.needed_until[slot].is_none_or(|until| !leaves.covers(until)))
            .collect();
        for (at, class) in self.classes.iter().enumerate() {
            if !leaves.covers(self.users[at]) {
                let members = self.representatives(at, leaves).into_iter();
                live.extend(members.flat_map(|member| &class[member].1));
            }
        }
        live.sort_unstable();
        live.dedup();
        live
    }
}

pub(crate) fn leaves_of(class: &[Member]) -> RelationSet {
    class.iter().map(|member| member.leaf).collect()
}
