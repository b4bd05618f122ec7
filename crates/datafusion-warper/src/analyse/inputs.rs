use std::sync::Arc;

use datafusion::common::{JoinType, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;
use warper_core::{ColumnRef, Estimate, Query, RelationSet, Residual, fingerprint};
use warper_vector::VectorColumn;

use super::nodes::combine;
use super::outer::Side;
use super::profile::ColumnProfile;
use super::{Analyser, Profile};
use crate::describe::{
    Attachment, BaseRelation, Leaf, Member, Region, column_numbers, numbered, plain_column,
    renumber,
};

/// A column number in a condition on several tables holds the relation above this many bits.
const COLUMN_BITS: u32 = 24;

/// A region's leaves, with all that does not depend on the order of joins.
pub(super) struct Inputs {
    /// For each leaf. A base relation's has its unfiltered columns, and no estimate.
    pub profiles: Vec<Profile>,
    /// The leaves that are base relations, which are the relations of `query` in order.
    pub base: RelationSet,
    pub relations: Vec<BaseRelation>,
    pub query: Arc<Query>,
    /// For each class, for each member.
    pub members: Vec<Vec<MemberProfile>>,
    /// For each of the region's conditions: its key, and whether `query` holds it.
    pub conditions: Vec<(Option<u64>, bool)>,
    /// For each leaf that is a semi or anti join: its key, and the share of rows that it keeps.
    pub attachments: Vec<Option<(Option<u64>, Option<Estimate>)>>,
}

pub(super) struct MemberProfile {
    pub leaf: usize,
    pub column: ColumnProfile,
    /// Set if the member is a stored column.
    pub stored: Option<ColumnRef>,
}

impl Inputs {
    pub fn relation(&self, leaf: usize) -> Option<&BaseRelation> {
        (self.base.contains(leaf)).then(|| &self.relations[self.base.rank(leaf)])
    }

    pub fn relations_of(&self, leaves: RelationSet) -> RelationSet {
        (leaves & self.base)
            .map(|leaf| self.base.rank(leaf))
            .collect()
    }

    pub fn slot(&self, region: &Region, slot: usize) -> &ColumnProfile {
        let leaf = region.leaf_of(slot);
        &self.profiles[leaf].columns[slot - region.leaves[leaf].slots.start]
    }

    /// An expression over slots, as one over stored columns numbered by [`COLUMN_BITS`].
    fn over_tables(&self, region: &Region, expr: &Expr) -> Result<Expr> {
        renumber(expr, |slot| {
            let leaf = region.leaf_of(slot);
            let relation = self.relation(leaf);
            let relation = relation.ok_or_else(|| internal_datafusion_err!("not a table"))?;
            let column = &relation.columns[slot - region.leaves[leaf].slots.start];
            renumber(column, |at| {
                Ok(numbered(self.base.rank(leaf) << COLUMN_BITS | at))
            })
        })
    }

    fn stored(&self, region: &Region, member: &Member) -> Option<ColumnRef> {
        let relation = self.relation(member.leaf)?;
        let slot = plain_column(&member.expr, &region.fields)?;
        let column = &relation.columns[slot - region.leaves[member.leaf].slots.start];
        Some(ColumnRef {
            relation: self.base.rank(member.leaf),
            column: plain_column(column, relation.table.schema.fields())?,
        })
    }
}

impl Analyser<'_> {
    /// A semi join with a unique key gives the rows of the inner join, of which sketches know more.
    pub(super) fn acts_as_inner(
        &self,
        region: &Region,
        leaf: &Leaf,
        relation: &BaseRelation,
    ) -> bool {
        /// Distinct counts are off by up to 5%.
        const UNIQUE_SHARE: f64 = 0.95;
        let is_unique = || {
            let (_, key) = leaf.attachment.as_ref()?.lone_key()?;
            let slot = plain_column(key, &region.fields)?;
            let column = plain_column(
                &relation.columns[slot - leaf.slots.start],
                relation.table.schema.fields(),
            )?;
            let sketch = self.sketch(&relation.table.id)?;
            Some(sketch.distinct(column)? >= UNIQUE_SHARE * sketch.rows())
        };
        is_unique() == Some(true)
    }

    /// `relations` has the base relation of each leaf that is one.
    pub(super) fn inputs(
        &mut self,
        region: &Region,
        relations: Vec<Option<BaseRelation>>,
    ) -> Result<Inputs> {
        let profiles = region.leaves.iter().zip(&relations).map(|pair| match pair {
            (leaf, Some(relation)) => Ok(self.unfiltered(leaf.plan, relation)),
            (leaf, None) => self.node(leaf.plan),
        });
        let mut inputs = Inputs {
            profiles: profiles.collect::<Result<_>>()?,
            base: relations.iter().positions(Option::is_some).collect(),
            relations: relations.into_iter().flatten().collect(),
            query: Arc::default(),
            members: Vec::new(),
            conditions: Vec::new(),
            attachments: Vec::new(),
        };
        let mut query = Query {
            relations: inputs
                .relations
                .iter()
                .map(BaseRelation::relation)
                .collect(),
            ..Query::default()
        };

        let semi_keys = inputs.base.filter_map(|leaf| {
            let (class, key) = region.leaves[leaf].attachment.as_ref()?.lone_key()?;
            Some((
                class,
                Member {
                    expr: key.clone(),
                    leaf,
                },
            ))
        });
        let semi_keys: Vec<_> = semi_keys.collect();
        for (at, class) in region.classes.iter().enumerate() {
            let semi_keys = semi_keys.iter().filter(|(class, _)| *class == at);
            let members = class
                .iter()
                .chain(semi_keys.map(|(_, key)| key))
                .map(|member| MemberProfile {
                    leaf: member.leaf,
                    column: self.slot_expr(region, &inputs, &member.expr),
                    stored: inputs.stored(region, member),
                });
            let members: Vec<_> = members.collect();
            for (a, b) in members.iter().filter_map(|m| m.stored).tuple_windows() {
                query.equate(a, b);
            }
            inputs.members.push(members);
        }
        for condition in &region.conditions {
            let residual = (!condition.is_key && region.leaves_read(&condition.expr).len() > 1)
                .then(|| self.residual(region, &inputs, &condition.expr));
            let residual = residual.flatten();
            let key = self.slot_expr(region, &inputs, &condition.expr).id;
            inputs.conditions.push((key, residual.is_some()));
            query.residuals.extend(residual);
        }
        for (at, leaf) in region.leaves.iter().enumerate() {
            let semi = leaf.attachment.as_ref();
            let profile = semi.map(|semi| self.attachment(region, &inputs, at, semi));
            inputs.attachments.push(profile);
        }
        if query.relations.len() > 1 {
            self.found.keys.learn(&query);
        }
        self.found.vectors.extend(VectorColumn::used_by(&query));
        inputs.query = Arc::new(query);
        Ok(inputs)
    }

    fn unfiltered(&self, plan: &LogicalPlan, relation: &BaseRelation) -> Profile {
        let table = &relation.table.id;
        let private = relation.private_filters.iter();
        let private = private.map(|filter| self.expr_key(filter, std::iter::empty()));
        let public = Some(fingerprint(&(table, &relation.filters)));
        let mut profile = Profile::unknown(plan);
        profile.note.key = combine("relation", private.chain([public]));

        let sketch = self.sketch(table);
        for (column, expr) in profile.columns.iter_mut().zip(&relation.columns) {
            column.id = self.expr_key(expr, profile.note.key.into_iter());
            let distinct = column_numbers(expr)
                .into_iter()
                .map(|at| sketch?.distinct(at));
            column.distinct = distinct.product();
            if let Some(at) = plain_column(expr, relation.table.schema.fields()) {
                column.origin = Some((table.clone(), at));
                column.width = sketch.and_then(|s| s.width(at)).unwrap_or(column.width);
            }
        }
        profile
    }

    /// What is known of an expression over slots. Its id does not depend on their numbers.
    fn slot_expr(&self, region: &Region, inputs: &Inputs, expr: &Expr) -> ColumnProfile {
        if let Some(slot) = plain_column(expr, &region.fields) {
            return inputs.slot(region, slot).clone();
        }
        let read = column_numbers(expr).into_iter();
        let read: Vec<_> = read.map(|slot| inputs.slot(region, slot)).collect();
        let by_id = |slot| Ok(numbered(inputs.slot(region, slot).id.unwrap_or(0) as usize));
        self.computed_column(renumber(expr, by_id).as_ref().unwrap_or(expr), &read)
    }

    fn residual(&self, region: &Region, inputs: &Inputs, expr: &Expr) -> Option<Residual> {
        let expr = inputs.over_tables(region, expr).ok()?;
        let opaque = self.scope.conditions.opaque(&expr, |number| {
            let (relation, column) = (number >> COLUMN_BITS, number % (1 << COLUMN_BITS));
            let field = &inputs.relations[relation].table.schema.fields()[column];
            (ColumnRef { relation, column }, Arc::clone(field))
        })?;
        Some(crate::similarity::residual(opaque))
    }

    fn attachment(
        &mut self,
        region: &Region,
        inputs: &Inputs,
        leaf: usize,
        semi: &Attachment,
    ) -> (Option<u64>, Option<Estimate>) {
        let column = |expr| self.slot_expr(region, inputs, expr);
        let keys = semi.on.iter().unique_by(|key| &key.right);
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = keys
            .map(|key| (column(&key.left), column(&key.right)))
            .unzip();
        let ids = semi
            .on
            .iter()
            .flat_map(|key| [&key.left, &key.right])
            .map(|key| column(key).id);
        let filter = semi.filter.as_ref().map(|filter| column(filter).id);
        let key = combine(&semi.join_type.to_string(), ids.chain(filter));

        let rows = inputs.profiles[leaf].note.estimate;
        let left = Side {
            keys: left_keys,
            rows: f64::INFINITY,
        };
        let right = Side {
            keys: right_keys,
            rows: rows.map_or(0.0, |estimate| estimate.rows),
        };
        self.want_bins(&left, &right);
        let matched = semi.join_type == JoinType::LeftSemi;
        let share = rows.map(|rows| {
            let share = self.kept_share(&left, &right, semi.filter.as_ref(), matched);
            let sigma = share.sigma().hypot(rows.sigma());
            Estimate::log_normal(share.rows, sigma, share.source.max(rows.source))
        });
        (key, share)
    }
}
