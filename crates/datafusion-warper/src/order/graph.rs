use warper_core::RelationSet;

use crate::describe::{Member, Region, Written, column_numbers};

/// How two sets of leaves join.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    /// On keys.
    Keyed,
    /// By trying all pairs.
    Unkeyed,
}

/// What a semi or anti join needs of the join that it filters.
#[derive(Clone)]
struct Needs {
    all_of: RelationSet,
    one_of_each: Vec<RelationSet>,
    link: Link,
}

impl Needs {
    fn met_by(&self, leaves: RelationSet) -> Option<Link> {
        let has_keys = self.one_of_each.iter().all(|class| class.overlaps(leaves));
        (has_keys && leaves.covers(self.all_of)).then_some(self.link)
    }
}

/// What a region's conditions allow, and which columns they need.
pub(crate) struct JoinGraph {
    /// For each leaf, those that share a key with it.
    keyed: Vec<RelationSet>,
    /// For each leaf, those that share another condition or a written cross join with it.
    unkeyed: Vec<RelationSet>,
    /// For each leaf that is a semi or anti join, what it needs.
    attachments: Vec<Option<Needs>>,
    /// For each slot, the leaves that must be joined before it can be dropped; `None` if never.
    needed_until: Vec<Option<RelationSet>>,
    /// For each class, each member's leaf and slots.
    classes: Vec<Vec<(usize, Vec<usize>)>>,
    /// For each class, the leaves that join on it, semi and anti joins included.
    users: Vec<RelationSet>,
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
            users: region
                .classes
                .iter()
                .map(|class| leaves_of(class))
                .collect(),
        };
        for class in &region.classes {
            let leaves = leaves_of(class);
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
                let classes = semi.on.iter().filter_map(|key| key.class);
                classes
                    .clone()
                    .for_each(|class| graph.users[class] |= RelationSet::of(at));
                graph.attachments[at] = Some(Needs {
                    all_of: semi.requires,
                    one_of_each: classes
                        .map(|class| leaves_of(&region.classes[class]))
                        .collect(),
                    link,
                });
                let slots = semi.fixed_exprs().flat_map(column_numbers);
                graph.need(slots, semi.requires | RelationSet::of(at));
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

    fn attachment(&self, leaves: RelationSet) -> Option<&Needs> {
        (leaves.len() == 1).then(|| self.attachments[leaves.first()?].as_ref())?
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
            (Some(needs), None) => needs.met_by(right),
            (None, Some(needs)) => needs.met_by(left),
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
        if self.is_attachment(leaves) {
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

fn leaves_of(class: &[Member]) -> RelationSet {
    class.iter().map(|member| member.leaf).collect()
}
