use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use warper_core::{Estimate, Query, RelationSet, Source, fingerprint};

use super::inputs::{Inputs, MemberProfile};
use super::profile::{DEFAULT_SELECTIVITY, derived, guess_selectivity, guessed, times};
use super::sources::EstimateSources;
use super::{Analyser, Subject};
use crate::describe::Region;

/// Estimates the join of any set of a region's leaves.
///
/// Each connected group of base tables is put to the estimators whole. The groups and the other
/// leaves are then combined by distinct counts.
pub(super) struct Subsets<'a> {
    analyser: &'a Analyser<'a>,
    region: &'a Region<'a>,
    inputs: &'a Inputs,
    sources: EstimateSources<'a>,
    /// The leaves of each key class and residual of the query.
    edges: Vec<RelationSet>,
    known: HashMap<RelationSet, Option<Estimate>>,
}

impl<'a> Subsets<'a> {
    /// `plain_query` is the query for the app's own model, if there is one.
    pub fn new(
        analyser: &'a Analyser<'a>,
        region: &'a Region<'a>,
        inputs: &'a Inputs,
        plain_query: Option<&'a Query>,
    ) -> Self {
        let (scope, query) = (&analyser.scope, &*inputs.query);
        let mut sources = EstimateSources::default();
        if let Some((estimator, plain_query)) = scope.estimator.zip(plain_query) {
            sources.push(estimator, plain_query, query.all());
        }
        let has_sketch = |&at: &usize| analyser.sketch(&query.relations[at].table).is_some();
        let sketched: RelationSet = query.all().filter(has_sketch).collect();
        if scope.estimate && !sketched.is_empty() {
            sources.push(scope.snapshot, query, sketched);
        }

        let classes = inputs.members.iter().map(|class| {
            let stored = class.iter().filter(|member| member.stored.is_some());
            stored.map(|member| member.leaf).collect()
        });
        let residuals = region.conditions.iter().zip(&inputs.conditions);
        let residuals = residuals.filter(|(_, (_, in_query))| *in_query);
        Self {
            analyser,
            region,
            inputs,
            sources,
            edges: classes
                .chain(residuals.map(|(c, _)| region.leaves_read(&c.expr)))
                .collect(),
            known: HashMap::new(),
        }
    }

    pub fn rows(&mut self, leaves: RelationSet) -> Option<Estimate> {
        if !self.analyser.scope.estimate {
            return None;
        }
        if let Some(known) = self.known.get(&leaves) {
            return *known;
        }
        let rows = self.observed(leaves).or_else(|| self.combine(leaves));
        let rows = rows.and_then(Estimate::checked);
        self.known.insert(leaves, rows);
        rows
    }

    /// Equal for joins of the same inputs on the same conditions, in whatever order.
    pub fn key(&self, leaves: RelationSet) -> Option<u64> {
        let inputs = self.inputs;
        if leaves.len() == 1 {
            return inputs.profiles[leaves.first()?].note.key;
        }
        let mut key = 0u64;
        let mut add = |part: u64| key = key.wrapping_add(part);
        for leaf in leaves {
            let own = inputs.profiles[leaf].note.key?;
            add(inputs.attachments[leaf]
                .map_or(Some(own), |(how, _)| Some(fingerprint(&(own, how?))))?);
        }
        for mut members in self.joined_classes(leaves) {
            let sum = members.try_fold(0u64, |sum, m| Some(sum.wrapping_add(m.column.id?)));
            add(fingerprint(&sum?));
        }
        for (_, (condition, _)) in self.conditions_within(leaves) {
            add(condition?);
        }
        Some(key)
    }

    pub fn subject(&self, leaves: RelationSet) -> Option<Subject> {
        let is_public =
            |leaf| (self.inputs.relation(leaf)).is_some_and(|r| r.private_filters.is_empty());
        let is_inner = |leaf: usize| leaves.len() == 1 || self.inputs.attachments[leaf].is_none();
        let exact = leaves
            .into_iter()
            .all(|leaf| is_public(leaf) && is_inner(leaf))
            && self
                .joined_classes(leaves)
                .flatten()
                .all(|m| m.stored.is_some())
            && self
                .conditions_within(leaves)
                .all(|(_, (_, in_query))| in_query);
        exact.then(|| Subject {
            query: Arc::clone(&self.inputs.query),
            relations: self.inputs.relations_of(leaves),
        })
    }

    fn observed(&self, leaves: RelationSet) -> Option<Estimate> {
        let any = !self.analyser.scope.snapshot.observed.is_empty();
        any.then(|| self.analyser.observed(self.key(leaves)))?
    }

    /// For each class that joins two or more of `leaves`, its members among them.
    fn joined_classes(
        &self,
        leaves: RelationSet,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a MemberProfile> + Clone + use<'a>> + use<'a>
    {
        let classes = self.inputs.members.iter();
        classes
            .map(move |class| class.iter().filter(move |m| leaves.contains(m.leaf)))
            .filter(|members| {
                members
                    .clone()
                    .map(|m| m.leaf)
                    .collect::<RelationSet>()
                    .len()
                    > 1
            })
    }

    fn conditions_within(
        &self,
        leaves: RelationSet,
    ) -> impl Iterator<Item = (usize, (Option<u64>, bool))> + use<'a> {
        let region = self.region;
        let conditions = self.inputs.conditions.iter().copied().enumerate();
        conditions.filter(move |(at, _)| leaves.covers(region.conditions[*at].requires))
    }

    fn combine(&mut self, leaves: RelationSet) -> Option<Estimate> {
        let inputs = self.inputs;
        if leaves.len() == 1 {
            return self.leaf_rows(leaves.first()?);
        }
        let mut factors = Vec::new();
        let mut groups = Vec::new();
        let mut left = leaves;
        while let Some(leaf) = left.first() {
            let group = self.connected(leaf, left);
            left = left - group;
            if let Some((_, share)) =
                inputs.attachments[leaf].filter(|_| !inputs.base.contains(leaf))
            {
                factors.push(share?);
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
        for (at, (_, in_query)) in self.conditions_within(leaves) {
            let condition = &self.region.conditions[at];
            if condition.is_key {
                let read = self.region.leaves_read(&condition.expr);
                let most = read
                    .filter_map(|leaf| self.unfiltered_rows(leaf))
                    .fold(1.0, f64::max);
                factors.push(guessed(most.recip()));
            } else if !in_query || !groups.iter().any(|g| g.overlaps(condition.requires)) {
                factors.push(guessed(guess_selectivity(&condition.expr)));
            }
        }
        factors.into_iter().reduce(times)
    }

    /// The base tables among `within` that the query connects to `leaf`, and `leaf`.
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
    fn group_rows(&mut self, group: RelationSet, leaves: RelationSet) -> Option<Estimate> {
        if let Some(observed) = (group != leaves).then(|| self.observed(group)).flatten() {
            return Some(observed);
        }
        let mut rows = self.sources.estimate(self.inputs.relations_of(group))?;
        for leaf in group {
            rows = self
                .leaf_correction(leaf)
                .map_or(rows, |factor| times(rows, factor));
        }
        Some(rows)
    }

    /// What is known of a base table's rows that the estimators do not know.
    fn leaf_correction(&mut self, leaf: usize) -> Option<Estimate> {
        let own = RelationSet::of(leaf);
        let Some(observed) = self.observed(own) else {
            return self.private_share(leaf);
        };
        let estimated = self.sources.estimate(self.inputs.relations_of(own))?;
        let ratio = observed.rows.max(1.0) / estimated.rows.max(1.0);
        // A small miss is in rows of few partners, which say little about a join.
        (!(0.5..=2.0).contains(&ratio)).then(|| Estimate::point(ratio, Source::Observed))
    }

    fn private_share(&self, leaf: usize) -> Option<Estimate> {
        let filters = &self.inputs.relation(leaf)?.private_filters;
        (!filters.is_empty()).then(|| guessed(filters.iter().map(guess_selectivity).product()))
    }

    fn leaf_rows(&mut self, leaf: usize) -> Option<Estimate> {
        let Some(relation) = self.inputs.relation(leaf) else {
            return self.inputs.profiles[leaf].note.estimate;
        };
        let own = self.inputs.relations_of(RelationSet::of(leaf));
        let rows = self.sources.estimate(own).or_else(|| {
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
        let Some(relation) = self.inputs.relation(leaf) else {
            return Some(self.inputs.profiles[leaf].note.estimate?.rows);
        };
        let sketch = self.analyser.sketch(&relation.table.id);
        sketch
            .map(|sketch| sketch.rows())
            .or(relation.declared_rows)
    }

    /// The selectivities of the equalities that no estimated group has accounted for.
    fn key_factors(&mut self, leaves: RelationSet, groups: &[RelationSet]) -> Vec<Estimate> {
        // Each equality divides by the larger distinct count. A leaf has no more combinations of
        // keys than rows, which matters for composite keys.
        let mut divisors: Vec<(usize, f64, Source)> = Vec::new();
        for members in self.joined_classes(leaves) {
            let mut parts: Vec<(f64, usize, Source)> = Vec::new();
            let mut counted = RelationSet::EMPTY;
            for member in members {
                let group = groups
                    .iter()
                    .find(|g| member.stored.is_some() && g.contains(member.leaf));
                if group.is_some_and(|group| counted.overlaps(*group)) {
                    continue;
                }
                counted |= group.copied().unwrap_or_default();
                parts.push(match member.column.distinct {
                    Some(distinct) => (distinct, member.leaf, Source::Sketch),
                    None => (self.most_keys(member.leaf), member.leaf, Source::Guess),
                });
            }
            parts.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (distinct, leaf, source) in parts.into_iter().skip(1) {
                match divisors.iter_mut().find(|divisor| divisor.0 == leaf) {
                    Some(divisor) => divisor.1 *= distinct,
                    None => divisors.push((leaf, distinct, source)),
                }
            }
        }
        let factors = divisors.into_iter().map(|(leaf, divisor, source)| {
            let factor = divisor.min(self.most_keys(leaf)).max(1.0).recip();
            if source == Source::Guess {
                guessed(factor)
            } else {
                derived(factor)
            }
        });
        factors.collect()
    }

    fn most_keys(&mut self, leaf: usize) -> f64 {
        let rows = self.unfiltered_rows(leaf);
        rows.or_else(|| Some(self.rows(RelationSet::of(leaf))?.rows))
            .unwrap_or(1.0)
    }
}
