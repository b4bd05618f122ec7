use warper_core::RelationSet;

use crate::describe::{Region, Written, column_numbers};

/// How two sets of leaves join.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    /// On keys.
    Keyed,
    /// By trying all pairs.
    Unkeyed,
}

/// What a region's conditions allow, and which columns they need.
pub(crate) struct JoinGraph {
    /// For each leaf, those that share a key with it.
    keyed: Vec<RelationSet>,
    /// For each leaf, those that share another condition or a written cross join with it.
    unkeyed: Vec<RelationSet>,
    /// For each leaf that is a semi or anti join, what it requires and how it joins.
    attachments: Vec<Option<(RelationSet, Link)>>,
    /// For each slot, the leaves that must be joined before it can be dropped; `None` if never.
    needed_until: Vec<Option<RelationSet>>,
    /// For each class, each member's leaf and slots.
    classes: Vec<Vec<(usize, Vec<usize>)>>,
}

impl JoinGraph {
    pub fn new(region: &Region, written: &Written) -> Self {
        let none = vec![RelationSet::EMPTY; region.leaves.len()];
        let classes = region.classes.iter().map(|class| {
            let members = class.iter();
            members.map(|m| (m.leaf, column_numbers(&m.expr))).collect()
        });
        let mut graph = Self {
            keyed: none.clone(),
            unkeyed: none,
            attachments: vec![None; region.leaves.len()],
            needed_until: vec![Some(RelationSet::EMPTY); region.fields.len()],
            classes: classes.collect(),
        };
        for class in &region.classes {
            let leaves: RelationSet = class.iter().map(|member| member.leaf).collect();
            leaves.for_each(|leaf| graph.keyed[leaf] |= leaves);
        }
        for condition in &region.conditions {
            let read = region.leaves_read(&condition.expr);
            let links = match condition.is_key {
                true => &mut graph.keyed,
                false => &mut graph.unkeyed,
            };
            read.for_each(|leaf| links[leaf] |= read);
            graph.need(column_numbers(&condition.expr), condition.requires);
        }
        for (at, leaf) in region.leaves.iter().enumerate() {
            if let Some(semi) = &leaf.attachment {
                let link = if semi.on.is_empty() {
                    Link::Unkeyed
                } else {
                    Link::Keyed
                };
                graph.attachments[at] = Some((semi.requires, link));
                let exprs = semi.on.iter().flat_map(|(l, r)| [l, r]).chain(&semi.filter);
                graph.need(
                    exprs.flat_map(column_numbers),
                    semi.requires | RelationSet::of(at),
                );
            }
        }
        (region.outputs.iter()).for_each(|&slot| graph.needed_until[slot] = None);
        graph.allow_cross_joins(written);
        graph
    }

    fn need(&mut self, slots: impl IntoIterator<Item = usize>, until: RelationSet) {
        for slot in slots {
            self.needed_until[slot] = self.needed_until[slot].map(|leaves| leaves | until);
        }
    }

    fn allow_cross_joins(&mut self, written: &Written) {
        let Written::Join { inputs, .. } = written else {
            return;
        };
        inputs.iter().for_each(|side| self.allow_cross_joins(side));
        let [left, right] = [inputs[0].leaves(), inputs[1].leaves()];
        if self.link(left, right).is_none() {
            left.for_each(|leaf| self.unkeyed[leaf] |= right);
            right.for_each(|leaf| self.unkeyed[leaf] |= left);
        }
    }

    fn attachment(&self, leaves: RelationSet) -> Option<(RelationSet, Link)> {
        (leaves.len() == 1).then(|| self.attachments[leaves.first()?])?
    }

    /// Whether `leaves` is just the right side of a semi or anti join.
    pub(super) fn is_attachment(&self, leaves: RelationSet) -> bool {
        self.attachment(leaves).is_some()
    }

    pub(super) fn link(&self, left: RelationSet, right: RelationSet) -> Option<Link> {
        let touch =
            |links: &[RelationSet]| left.into_iter().any(|leaf| links[leaf].overlaps(right));
        match (self.attachment(left), self.attachment(right)) {
            (Some(_), Some(_)) => None,
            (Some((requires, link)), None) => right.covers(requires).then_some(link),
            (None, Some((requires, link))) => left.covers(requires).then_some(link),
            (None, None) if touch(&self.keyed) => Some(Link::Keyed),
            (None, None) => touch(&self.unkeyed).then_some(Link::Unkeyed),
        }
    }

    /// The members of a class that stand for it in a join of `leaves`. Once two leaves have been
    /// joined on the class, all its members are equal and one is enough.
    pub(super) fn representatives(&self, class: usize, leaves: RelationSet) -> Vec<usize> {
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
    pub fn live_slots(&self, region: &Region, leaves: RelationSet) -> Vec<usize> {
        let slots = leaves.flat_map(|leaf| region.leaves[leaf].slots.clone());
        let mut live: Vec<_> = slots
            .filter(|&slot| self.needed_until[slot].is_none_or(|until| !leaves.covers(until)))
            .collect();
        for (at, class) in self.classes.iter().enumerate() {
            if class.iter().any(|(leaf, _)| !leaves.contains(*leaf)) {
                let members = self.representatives(at, leaves).into_iter();
                live.extend(members.flat_map(|member| &class[member].1));
            }
        }
        live.sort_unstable();
        live.dedup();
        live
    }
}
