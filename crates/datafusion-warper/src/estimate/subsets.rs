//! Estimates the join of any set of a region's leaves.
//!
//! The estimators are asked about each connected group of base relations as a whole. The groups and
//! the other leaves are then combined by their distinct counts.

use std::collections::BTreeMap;

use datafusion::logical_expr::Expr;
use warper_core::{Estimate, RelationSet, Source};

use super::RegionEstimates;
use super::profile::{DEFAULT_SELECTIVITY, at_most, guess_selectivity, guessed, plus, times};
use super::values::at_least_one_in;
use crate::bind::equalities_under_or;

impl RegionEstimates<'_> {
    /// The rows of the join of any set of the region's leaves.
    pub fn rows(&self, leaves: RelationSet) -> Option<Estimate> {
        if !self.knowledge.wants_rows {
            return None;
        }
        if let Some(known) = self.known.borrow().get(&leaves) {
            return *known;
        }
        let (key, estimated) = (self.key(leaves), &self.knowledge.scratch.estimated);
        let earlier = key.and_then(|key| estimated.borrow().get(&key).copied());
        let rows = earlier.unwrap_or_else(|| {
            let rows = (self.knowledge.observed(key)).or_else(|| self.uncounted_rows(leaves));
            let rows = self.knowledge.corrected(key, rows);
            rows.and_then(Estimate::checked)
        });
        estimated.borrow_mut().extend(key.map(|key| (key, rows)));
        self.known.borrow_mut().insert(leaves, rows);
        rows
    }

    /// The estimate for `leaves` from all sources except a count of that very join.
    pub(super) fn uncounted_rows(&self, leaves: RelationSet) -> Option<Estimate> {
        Some(self.after_misses(leaves, self.combine(leaves)?))
    }

    fn observed(&self, leaves: RelationSet) -> Option<Estimate> {
        let any = !self.knowledge.snapshot.observed.is_empty();
        any.then(|| self.knowledge.observed(self.key(leaves)))?
    }

    pub(super) fn modelled(&self, leaves: RelationSet) -> Option<Estimate> {
        (self.sources.borrow_mut()).estimate(self.bound.relations_of(leaves))
    }

    fn combine(&self, leaves: RelationSet) -> Option<Estimate> {
        if leaves.len() == 1 {
            return self.leaf_rows(leaves.first()?);
        }
        let mut factors = Vec::new();
        let mut groups = Vec::new();
        let mut left = leaves;
        while let Some(leaf) = left.first() {
            let group = self.connected(leaf, left);
            left = left - group;
            if let Some(attachment) = &self.attachments[leaf]
                && !self.bound.base.contains(leaf)
            {
                factors.push(attachment.factor?);
            } else if let Some(rows) = (group.len() > 1)
                .then(|| self.group_rows(group, leaves))
                .flatten()
            {
                factors.push(rows);
                groups.push(group);
            } else {
                for leaf in group {
                    factors.push(self.rows(RelationSet::of(leaf))?);
                }
            }
        }

        factors.extend(self.key_factors(leaves, &groups));
        for at in self.conditions_within(leaves) {
            let condition = &self.bound.region.conditions[at];
            if condition.is_key {
                factors.push(self.pinned_key_share(&condition.expr));
            } else if !self.bound.in_query[at]
                || !groups.iter().any(|g| g.overlaps(condition.requires))
            {
                let alternatives = equalities_under_or(&condition.expr).into_iter().flatten();
                let shares = alternatives.map(|[left, right]| self.share_equal(left, right));
                let any = shares.reduce(plus).map(|share| at_most(share, 1.0));
                factors.push(any.unwrap_or_else(|| guessed(guess_selectivity(&condition.expr))));
            }
        }
        factors.into_iter().reduce(times)
    }

    /// `leaf` and the base relations among `within` that the query's conditions connect to it.
    fn connected(&self, leaf: usize, within: RelationSet) -> RelationSet {
        let mut group = RelationSet::of(leaf);
        let edges = self.edges.iter().map(|&edge| edge & within);
        while let Some(edge) = edges
            .clone()
            .find(|&e| e.overlaps(group) && !group.covers(e))
        {
            group |= edge;
        }
        group
    }

    /// What the estimators say of a connected group of base tables, as a part of `leaves`.
    fn group_rows(&self, group: RelationSet, leaves: RelationSet) -> Option<Estimate> {
        // If an earlier plan of this statement gave counts, `after_misses` applies them. They must
        // not count here too.
        let may_be_observed = group != leaves && self.knowledge.counts.is_none();
        if let Some(observed) = may_be_observed.then(|| self.observed(group)).flatten() {
            return Some(observed);
        }
        let mut rows = self.modelled(group)?;
        for leaf in group {
            rows = self
                .leaf_correction(leaf)
                .map_or(rows, |factor| times(rows, factor));
        }
        Some(rows)
    }

    /// A factor for what the estimators do not know about a base relation: its counted rows, or the
    /// filters that cannot run on a sample.
    fn leaf_correction(&self, leaf: usize) -> Option<Estimate> {
        let own = RelationSet::of(leaf);
        let counted = || {
            self.knowledge
                .counts?
                .corrected(self.key(own)?, self.leaf_rows(leaf))
        };
        let Some(observed) = counted().or_else(|| self.observed(own)) else {
            return self.private_share(leaf);
        };
        let estimated = self.modelled(own)?;
        let ratio = observed.rows.max(1.0) / estimated.rows.max(1.0);
        // Ignore a small miss. It tends to lie in rows with few matches, which say little about a
        // join.
        (!(0.5..=2.0).contains(&ratio)).then(|| Estimate::point(ratio, Source::Observed))
    }

    fn private_share(&self, leaf: usize) -> Option<Estimate> {
        let filters = &self.bound.relation(leaf)?.private_filters;
        let share = self.leaves[leaf].rows.share.as_deref();
        (!filters.is_empty()).then(|| self.knowledge.share(share, filters))
    }

    fn leaf_rows(&self, leaf: usize) -> Option<Estimate> {
        let Some(relation) = self.bound.relation(leaf) else {
            return self.leaves[leaf].rows.estimate;
        };
        let rows = self.modelled(RelationSet::of(leaf)).or_else(|| {
            let share = if relation.filters.is_empty() {
                1.0
            } else {
                DEFAULT_SELECTIVITY
            };
            Some(guessed(self.unfiltered_rows(leaf)? * share))
        })?;
        Some(
            self.private_share(leaf)
                .map_or(rows, |share| times(rows, share)),
        )
    }

    /// The rows that a leaf's distinct counts refer to.
    pub fn unfiltered_rows(&self, leaf: usize) -> Option<f64> {
        match self.bound.relation(leaf) {
            Some(relation) => self.knowledge.table_size(relation),
            None => Some(self.leaves[leaf].rows.estimate?.rows),
        }
    }

    /// The selectivities of the equalities that no estimated group has accounted for.
    fn key_factors(&self, leaves: RelationSet, groups: &[RelationSet]) -> Vec<Estimate> {
        // For each leaf, the selectivities of its equalities.
        let mut shares: BTreeMap<usize, Vec<Estimate>> = BTreeMap::new();
        let mut factors = Vec::new();
        for (at, class) in self.members.iter().enumerate() {
            let members = class.iter().filter(|member| leaves.contains(member.leaf));
            let linked = RelationSet::from_iter(members.clone().map(|m| m.leaf));
            if linked.len() < 2 {
                continue;
            }
            // Without statistics, assume that the class is the primary key of its smallest table.
            let domain = || {
                let sizes = class.iter().map(|m| self.most_keys(m.leaf));
                sizes.fold(f64::MAX, f64::min)
            };
            let (mut parts, mut counted) = (Vec::new(), RelationSet::EMPTY);
            for member in members.clone() {
                let group = groups
                    .iter()
                    .find(|g| member.stored.is_some() && g.contains(member.leaf));
                if group.is_some_and(|group| counted.overlaps(*group)) {
                    continue;
                }
                counted |= group.copied().unwrap_or_default();
                let most = self.most_keys(member.leaf);
                let values = match member.column.distinct {
                    Some(distinct) => distinct.min(most),
                    None if self.is_blind(RelationSet::of(member.leaf)) => domain().min(most),
                    None => most,
                };
                parts.push((values, member));
            }
            if parts.len() < 2 {
                continue;
            }
            parts.sort_by(|a, b| a.0.total_cmp(&b.0));
            let keys = Vec::from_iter(parts.iter().map(|(values, own)| (*values, &own.column)));
            let joined = RelationSet::from_iter(parts.iter().map(|(_, member)| member.leaf));
            let equal = (self
                .equal_shares
                .borrow_mut()
                .entry((at, joined, parts.len())))
            .or_insert_with(|| self.knowledge.equal_shares(&keys))
            .clone();
            // If stored keys already join these tables, an equality of computed keys may follow
            // from them, and drop no rows.
            if members.clone().all(|m| m.column.origin.is_none())
                && groups.iter().any(|group| group.covers(linked))
            {
                factors.extend(equal.iter().map(|own| guessed(own.rows).reaching(1.0)));
                continue;
            }
            for ((_, member), share) in parts.iter().skip(1).zip(equal) {
                shares.entry(member.leaf).or_default().push(share);
            }
        }
        for (leaf, own) in shares {
            let (rows, keys) = (self.most_keys(leaf), own.len());
            let equal = own.into_iter().reduce(times);
            factors.extend(equal.map(|equal| at_least_one_in(equal, rows, keys)));
        }
        factors
    }

    /// The fraction of pairs that pass an equality which belongs to no class.
    fn pinned_key_share(&self, equality: &Expr) -> Estimate {
        match equality {
            Expr::BinaryExpr(equality) => self.share_equal(&equality.left, &equality.right),
            _ => guessed(DEFAULT_SELECTIVITY),
        }
    }

    fn share_equal(&self, left: &Expr, right: &Expr) -> Estimate {
        let side = |key: &Expr| {
            let read = self.bound.region.leaves_read(key);
            let rows = read.filter_map(|leaf| self.unfiltered_rows(leaf));
            (rows.fold(1.0, f64::max), self.key_expr(key))
        };
        let [left, right] = [left, right].map(side);
        (self.knowledge).equal_share([(left.0, &left.1), (right.0, &right.1)], false)
    }

    fn most_keys(&self, leaf: usize) -> f64 {
        let passing = self
            .rows(RelationSet::of(leaf))
            .map(|estimate| estimate.rows);
        let known = self.unfiltered_rows(leaf).into_iter().chain(passing);
        known.fold(1.0, f64::max)
    }
}
