use std::cell::RefCell;
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use foldhash::HashMap;
use itertools::Itertools;
use warper_core::{ColumnRef, Estimate, Filter, Query, RelationSet, Source, Value, fingerprint};

use super::Knowledge;
use super::columns::values_of;
use super::outer::Side;
use super::profile::{ColumnProfile, Profile, SampledRows, Values, width};
use super::sources::EstimateSources;
use crate::bind::{
    BaseRelation, BoundRegion, Member, as_imaginary_query, column_numbers, numbered, plain_column,
    renumber,
};
use crate::options::WarperOptions;
use crate::plan::{KeyMatch, RowEstimate, RowKey, Scans, Share, Subplan, Whole};
use crate::tables::Storage;

/// Scanning a row in memory costs this fraction of scanning a row in a file, since only the filter
/// is left to run.
const MEMORY_SCAN: f64 = 0.2;

/// What is known of a region, whatever the order of its joins.
pub(crate) struct RegionEstimates<'a> {
    pub bound: &'a BoundRegion<'a>,
    pub(super) knowledge: Knowledge<'a>,
    /// The profile of each leaf. For a base relation it has the columns before any filter, and no
    /// row estimate.
    pub(super) leaves: Vec<Rc<Profile>>,
    /// The profile of each member of each class.
    pub(super) members: Vec<Vec<MemberProfile>>,
    /// A hash that identifies each of the region's conditions.
    pub(super) conditions: Vec<Option<u64>>,
    /// For each leaf, if it is attached.
    pub(super) attachments: Vec<Option<AttachmentProfile>>,
    /// The leaves that each class of keys and each other join condition of the query connects.
    pub(super) edges: Vec<RelationSet>,
    pub(super) sources: RefCell<EstimateSources<'a>>,
    pub(super) keys: RefCell<HashMap<RelationSet, Option<RowKey>>>,
    /// A cache of the selectivities of a class's equalities. Its key is the class, the leaves that
    /// the class joins, and the number of their keys.
    pub(super) equal_shares: RefCell<HashMap<(usize, RelationSet, usize), Vec<Estimate>>>,
    /// The joins that a run has shown to be misestimated, and by what factor.
    pub(super) misses: RefCell<Vec<(RelationSet, Estimate)>>,
    pub(super) known: RefCell<HashMap<RelationSet, Option<Estimate>>>,
}

pub(super) struct AttachmentProfile {
    /// Equal for attachments of the same type on the same conditions.
    pub key: Option<u64>,
    /// The rows that the join gives for each row of its left side.
    pub factor: Option<Estimate>,
    pub sides: [Side; 2],
}

pub(super) struct MemberProfile {
    pub leaf: usize,
    pub column: ColumnProfile,
    /// Set if the member is a stored column.
    pub stored: Option<ColumnRef>,
}

impl<'a> RegionEstimates<'a> {
    /// `derived` has the profile of each leaf that is not a base relation.
    pub(super) fn new(
        bound: &'a BoundRegion<'a>,
        derived: Vec<Option<Rc<Profile>>>,
        knowledge: Knowledge<'a>,
    ) -> Self {
        let region = &bound.region;
        let leaves = derived.into_iter().enumerate().map(|(at, derived)| {
            let relation = || &bound.relations[bound.base.rank(at)];
            derived.unwrap_or_else(|| {
                Rc::new(knowledge.unfiltered(region.leaves[at].plan, relation()))
            })
        });
        let classes = bound.keys.iter().map(|class| {
            let stored = class.iter().filter(|(_, stored)| stored.is_some());
            stored.map(|(member, _)| member.leaf).collect()
        });
        let residuals = region.conditions.iter().zip(&bound.in_query);
        let residuals = residuals.filter(|(_, in_query)| **in_query);
        let mut new = Self {
            bound,
            knowledge,
            leaves: leaves.collect(),
            members: Vec::new(),
            conditions: Vec::new(),
            attachments: Vec::new(),
            edges: (classes.chain(residuals.map(|(c, _)| region.leaves_read(&c.expr)))).collect(),
            sources: RefCell::new(EstimateSources::new(bound, knowledge)),
            keys: RefCell::default(),
            equal_shares: RefCell::default(),
            misses: RefCell::default(),
            known: RefCell::default(),
        };
        let members = bound.keys.iter().map(|class| {
            Vec::from_iter(class.iter().map(|(member, stored)| MemberProfile {
                leaf: member.leaf,
                column: new.key_expr(&member.expr),
                stored: *stored,
            }))
        });
        new.members = members.collect();
        let conditions = region.conditions.iter();
        new.conditions = conditions.map(|c| new.slot_expr(&c.expr).id).collect();
        let attachments = region.leaves.iter().enumerate();
        new.attachments = attachments
            .map(|(at, leaf)| Some(new.attachment(at, leaf.attachment.as_ref()?)))
            .collect();
        new.find_misses();
        new
    }

    /// What is known of the join of `leaves`, if it outputs `slots`.
    pub fn row_estimate(&self, leaves: RelationSet, slots: &[usize]) -> RowEstimate {
        let estimate = self.rows(leaves);
        let doubtful = estimate.is_none_or(|estimate| estimate.source == Source::Guess);
        let unknown = leaves.filter(|&leaf| self.rows(RelationSet::of(leaf)).is_none());
        let mut doubts = unknown
            .chain(leaves)
            .filter_map(|leaf| self.leaves[leaf].rows.doubt.clone());
        RowEstimate {
            estimate,
            overrides: Vec::new(),
            exact: None,
            blind: self.is_blind(leaves),
            width: self.width(slots),
            scans: self.scans(leaves),
            keys: KeyMatch::default(),
            key: self.key(leaves),
            subplan: self.subplan(leaves),
            share: leaves
                .exactly_one()
                .ok()
                .and_then(|leaf| self.leaves[leaf].rows.share.clone()),
            doubt: doubtful.then(|| doubts.next()).flatten(),
        }
    }

    pub fn width(&self, slots: &[usize]) -> f64 {
        slots.iter().map(|&slot| self.slot(slot).width).sum()
    }

    /// Whether, for some table among `leaves`, only the size is known.
    pub fn is_blind(&self, mut leaves: RelationSet) -> bool {
        let is_guessed = |leaf| {
            let own = RelationSet::of(leaf);
            match self.rows(own).map(|rows| rows.source) {
                Some(Source::Observed) => self.modelled(own).is_none(),
                source => source != Some(Source::Model),
            }
        };
        leaves.any(|leaf| {
            self.leaves[leaf].rows.blind && (!self.bound.base.contains(leaf) || is_guessed(leaf))
        })
    }

    pub fn scans(&self, leaves: RelationSet) -> Scans {
        let each = leaves.map(|leaf| self.leaves[leaf].rows.scans);
        each.reduce(Scans::joined).unwrap_or_default()
    }

    /// The rows of the scans among `probe` that a join that builds on `build` may skip.
    pub fn skippable(&self, build: RelationSet, probe: RelationSet) -> f64 {
        let rows = self
            .rows(build)
            .map_or(f64::INFINITY, |estimate| estimate.rows);
        let is_table = |leaf: usize| {
            let subplan = self.leaves[leaf].rows.subplan.as_ref();
            self.bound.base.contains(leaf)
                || self.bound.region.is_padded(leaf)
                    && subplan.is_some_and(|s| s.relations.len() == 1)
        };
        let alone = probe.len() == 1 && probe.into_iter().all(is_table);
        let pairs = self.members.iter().flat_map(|class| {
            let within = |side: RelationSet| class.iter().filter(move |m| side.contains(m.leaf));
            within(build).cartesian_product(within(probe))
        });
        let pairs = pairs.map(|(build, probe)| (&build.column, &probe.column));
        let each = pairs.chain(self.outer_keys(probe));
        let each = each.map(|(build, probe)| self.knowledge.skippable(build, rows, probe, alone));
        each.fold(0.0, f64::max)
    }

    /// The profile of the whole region's output.
    pub(super) fn output(&self) -> Profile {
        let (region, all) = (&self.bound.region, self.bound.order.leaves());
        let occurrences = self.occurrences(all);
        let columns = region.outputs.iter().map(|&slot| {
            let leaf = region.leaf_of(slot);
            let rows = [RelationSet::of(leaf), all].map(|leaves| self.rows(leaves));
            let mut column = match (self.unfiltered_rows(leaf), rows) {
                (Some(before), [Some(own), Some(all)]) => {
                    self.slot(slot).thinned(before, own.rows.min(all.rows))
                }
                _ => self.slot(slot).clone(),
            };
            if let Some(partner) = self.largest_partner(slot) {
                column.values = partner.values.clone();
            }
            column.is_padded |= region.is_padded(leaf);
            if let Some(occurrences) = &occurrences {
                column.id = column.id.map(|id| fingerprint(&(id, occurrences[leaf])));
            }
            column
        });
        let columns = columns.collect_vec();
        let mut rows = self.row_estimate(all, &[]);
        rows.width = width(&columns);
        Profile {
            rows,
            columns,
            ..Profile::default()
        }
    }

    /// If `slot` is a join key, the member of its class in the largest leaf. After the join, the
    /// values of `slot` have about that member's frequencies.
    fn largest_partner(&self, slot: usize) -> Option<&ColumnProfile> {
        let is_slot = |(key, _): &(Member, _)| {
            plain_column(&key.expr, &self.bound.region.fields) == Some(slot)
        };
        let class = (self.bound.keys.iter()).position(|class| class.iter().any(is_slot))?;
        let rows = |member: &MemberProfile| self.unfiltered_rows(member.leaf).unwrap_or(0.0);
        let members = self.members[class].iter();
        Some(&members.max_by(|a, b| rows(a).total_cmp(&rows(b)))?.column)
    }

    pub(super) fn slot(&self, slot: usize) -> &ColumnProfile {
        let region = &self.bound.region;
        let leaf = region.leaf_of(slot);
        &self.leaves[leaf].columns[slot - region.leaves[leaf].slots.start]
    }

    /// The query that says exactly which rows the join of `leaves` gives, if there is one.
    fn subplan(&self, leaves: RelationSet) -> Option<Subplan> {
        let bound = self.bound;
        if leaves.len() == 1 && !leaves.overlaps(bound.base) {
            return self.leaves[leaves.first()?].rows.subplan.clone();
        }
        let is_public = |leaf| (bound.relation(leaf)).is_some_and(|r| r.private_filters.is_empty());
        let is_inner = |leaf: usize| leaves.len() == 1 || self.attachments[leaf].is_none();
        let exact = (leaves.into_iter()).all(|leaf| is_public(leaf) && is_inner(leaf))
            && (self.joined_classes(leaves).flatten()).all(|m| m.stored.is_some())
            && self.conditions_within(leaves).all(|at| bound.in_query[at]);
        exact.then(|| Subplan {
            query: Arc::clone(&bound.query),
            relations: bound.relations_of(leaves),
        })
    }

    /// For each class that joins two or more of `leaves`, its members among them.
    pub(super) fn joined_classes(
        &self,
        leaves: RelationSet,
    ) -> impl Iterator<Item = impl Iterator<Item = &MemberProfile> + Clone> {
        let classes = self.members.iter();
        classes
            .map(move |class| class.iter().filter(move |m| leaves.contains(m.leaf)))
            .filter(|members| RelationSet::from_iter(members.clone().map(|m| m.leaf)).len() > 1)
    }

    pub(super) fn conditions_within(&self, leaves: RelationSet) -> impl Iterator<Item = usize> {
        let conditions = self.bound.region.conditions.iter();
        conditions.positions(move |condition| leaves.covers(condition.requires))
    }

    /// What is known of an expression over slots. Its id does not depend on their numbers.
    pub(super) fn slot_expr(&self, expr: &Expr) -> ColumnProfile {
        if let Some(slot) = plain_column(expr, &self.bound.region.fields) {
            return self.slot(slot).clone();
        }
        let read = column_numbers(expr).into_iter();
        let read: Vec<_> = read.map(|slot| self.slot(slot)).collect();
        let by_id = |slot| Ok(numbered(self.slot(slot).id.unwrap_or(0) as usize));
        (self.knowledge).computed_column(renumber(expr, by_id).as_ref().unwrap_or(expr), &read)
    }

    /// Like `slot_expr`, for a key of a join or a grouping. It adds what the sample shows of the
    /// key's values.
    pub(super) fn key_expr(&self, expr: &Expr) -> ColumnProfile {
        let mut column = self.slot_expr(expr);
        if plain_column(expr, &self.bound.region.fields).is_none() {
            column.values = values_of(expr, &|slot| self.slot(slot));
        }
        self.knowledge.as_key(column)
    }
}

impl Knowledge<'_> {
    /// The rows of a relation's table, before its filters.
    pub(super) fn table_size(&self, relation: &BaseRelation) -> Option<f64> {
        let table = &relation.table.id;
        (self.sketch(table).map(|sketch| sketch.rows()))
            .or(relation.declared_rows)
            .or_else(|| self.table_rows.get(table).copied())
    }

    fn unfiltered(&self, plan: &LogicalPlan, relation: &BaseRelation) -> Profile {
        let table = &relation.table;
        let sketch = self.sketch(&table.id);
        let private = relation.private_filters.iter();
        let private = private.map(|filter| self.expr_key(filter, std::iter::empty()));
        let public = Some(fingerprint(&(&table.id, &relation.filters)));
        let weight = if table.storage == Storage::Memory {
            MEMORY_SCAN
        } else if WarperOptions::uses_cache(self.conditions.session.config_options()) {
            1.0 - (1.0 - MEMORY_SCAN) * table.cache_use.lock().recent_share
        } else {
            1.0
        };
        let share = || {
            Some(Arc::new(Share {
                query: as_imaginary_query(&[table], 0, &relation.private_filters)?,
                of: Whole::Estimated(Query::single(table.id.clone(), relation.filters.clone())),
            }))
        };
        let (mut profile, filtering) = (Profile::unknown(plan), self.filtering(relation));
        profile.rows = RowEstimate {
            key: RowKey::combine("relation", private.chain([public])),
            share: (!relation.private_filters.is_empty()).then(share).flatten(),
            blind: sketch.is_none(),
            scans: Scans::of_table(weight * filtering.rows, filtering),
            doubt: self.explain.and_then(|why| match sketch {
                None => Some(format!("{} has no sketch: {}", table.name(), why(table))),
                Some(_) => (!relation.private_filters.is_empty()).then(|| {
                    format!(
                        "a filter on {} cannot run on its sample; allow_function lets one of the app's functions",
                        table.name()
                    )
                }),
            }),
            ..RowEstimate::default()
        };

        let sampled = (self.wants_rows && sketch.is_some()).then(|| {
            Rc::new(SampledRows {
                table: table.id.clone(),
                filters: relation.filters.clone(),
            })
        });
        for (at, (column, expr)) in profile
            .columns
            .iter_mut()
            .zip(&relation.columns)
            .enumerate()
        {
            column.id = self.expr_key(expr, profile.rows.key_part().into_iter());
            let distinct = column_numbers(expr).into_iter();
            column.distinct = distinct.map(|at| sketch?.distinct(at)).product();
            column.is_computed = relation.stored_column(at).is_none() && expr.any_column_refs();
            column.values = sampled
                .clone()
                .map_or(Values::Unsketched, |rows| Values::Sampled {
                    rows,
                    expr: Rc::new(expr.clone()),
                    is_unnested: false,
                });
            if let Some(at) = relation.stored_column(at) {
                column.origin = Some((table.id.clone(), at));
                column.width = sketch.and_then(|s| s.width(at)).unwrap_or(column.width);
                let range = sketch.and_then(|sketch| sketch.range(at));
                column.range = range.map(|range| narrowed(range, at, &relation.filters));
                let allowed = relation
                    .filters
                    .iter()
                    .filter_map(|filter| values_allowed(filter, at));
                column.distinct = column
                    .distinct
                    .map(|distinct| allowed.fold(distinct, f64::min));
            }
        }
        profile
    }
}

/// How many values of `column` pass `filter`, if it lists them or bounds whole numbers.
fn values_allowed(filter: &Filter, column: usize) -> Option<f64> {
    use Bound::Included;
    match filter {
        Filter::In { column: at, values } if *at == column => Some(values.len() as f64),
        Filter::Range {
            column: at,
            low: Included(low),
            high: Included(high),
        } if *at == column => match (low, high) {
            (Value::Int(low), Value::Int(high)) => {
                Some((*high as f64 - *low as f64).max(0.0) + 1.0)
            }
            _ => (low == high).then_some(1.0),
        },
        _ => None,
    }
}

/// The part of a column's range that passes the filters on it.
fn narrowed([least, most]: [f64; 2], column: usize, filters: &[Filter]) -> [f64; 2] {
    let number = |bound: &Bound<Value>| match bound {
        Bound::Included(value) | Bound::Excluded(value) => value.as_f64(),
        Bound::Unbounded => None,
    };
    let own = filters.iter().find_map(|filter| match filter {
        Filter::Range {
            column: at,
            low,
            high,
        } if *at == column => Some([low, high].map(number)),
        _ => None,
    });
    let [low, high] = own.unwrap_or_default();
    [
        least.max(low.unwrap_or(least)),
        most.min(high.unwrap_or(most)),
    ]
}
