use std::cell::OnceCell;
use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use itertools::Itertools;
use warper_core::{ColumnRef, Query, RelationSet, Residual};
use warper_vector::VectorColumn;

use super::region::Leaf;
use super::{
    BaseRelation, Binder, Conditions, LiveColumns, Member, Node, OriginalOrder, Region, distance,
    distance_in, numbered, plain_column, renumber,
};
use crate::tables::{TableUse, plain_name};

/// In a condition on several tables, a column's number is `relation << COLUMN_BITS | column`.
const COLUMN_BITS: u32 = 24;

/// The query as an app's own model sees it, with tables named as the app named them.
pub(crate) fn named_plainly(mut query: Query) -> Query {
    for relation in &mut query.relations {
        relation.table = plain_name(&relation.table).into();
    }
    query
}

/// A region, with its leaves bound.
pub(crate) struct BoundRegion<'a> {
    pub region: Region<'a>,
    pub order: OriginalOrder<'a>,
    pub live: LiveColumns,
    /// The bound node of each leaf. `None` for a base relation.
    pub derived: Vec<Option<Node<'a>>>,
    /// The leaves that are base relations, which are the relations of `query` in order.
    pub base: RelationSet,
    pub relations: Vec<BaseRelation>,
    pub query: Arc<Query>,
    /// For each class, its members and the keys of the semi joins that are estimated as inner
    /// joins. Each comes with its table column, if it is a plain column.
    pub keys: Vec<Vec<(Member, Option<ColumnRef>)>>,
    /// For each of the region's conditions, whether `query` holds it.
    pub in_query: Vec<bool>,
    plain_query: OnceCell<Query>,
}

impl Binder<'_> {
    /// The region that starts at `plan`, if that is a join that can move, or one table.
    pub(super) fn region<'a>(&mut self, plan: &'a LogicalPlan) -> Result<Option<BoundRegion<'a>>> {
        let mut lone = None;
        if !Region::starts_at(plan, self.movability) {
            lone = self.base_relation(plan);
            if lone.is_none() {
                return Ok(None);
            }
        }
        let (region, order) = Region::flatten(plan, self.movability)?;
        let (mut relations, mut derived) = (Vec::new(), Vec::new());
        for leaf in &region.leaves {
            let relation = lone.take().or_else(|| self.base_relation(leaf.plan));
            match relation.filter(|relation| self.acts_as_inner(&region, leaf, relation)) {
                Some(relation) => {
                    relations.push(relation);
                    derived.push(None);
                }
                None => derived.push(Some(self.node(leaf.plan)?)),
            }
        }
        let mut bound = BoundRegion {
            live: LiveColumns::new(&region),
            region,
            order,
            base: derived.iter().positions(Option::is_none).collect(),
            derived,
            relations,
            query: Arc::default(),
            keys: Vec::new(),
            in_query: Vec::new(),
            plain_query: OnceCell::new(),
        };
        bound.state_query(self.catalog.conditions);
        if bound.relations.len() > 1 {
            self.needs.keys.learn(&bound.query);
        }
        self.needs.queries.push(Arc::clone(&bound.query));
        (self.needs.vectors).extend(VectorColumn::used_by(&bound.query));
        Ok(Some(bound))
    }

    fn base_relation(&mut self, plan: &LogicalPlan) -> Option<BaseRelation> {
        let relation = BaseRelation::new(plan, self.catalog.tables, self.catalog.conditions)?;
        self.needs
            .add_table(&relation.table, relation.declared_rows);
        Some(relation)
    }

    /// Whether `leaf` can be estimated as an input of an inner join. That includes a semi join on a
    /// unique key, which gives the same rows as the inner join. Sketches estimate inner joins
    /// better.
    fn acts_as_inner(&self, region: &Region, leaf: &Leaf, relation: &BaseRelation) -> bool {
        /// Distinct counts are off by up to 5%.
        const UNIQUE_SHARE: f64 = 0.95;
        let Some(join) = &leaf.attachment else {
            return true;
        };
        let is_unique = || {
            let slot = plain_column(join.lone_key()?.1, &region.fields)?;
            let column = relation.stored_column(slot - leaf.slots.start)?;
            let sketch = (self.catalog.snapshot).sketch(&TableUse::new(&relation.table))?;
            Some(sketch.distinct(column)? >= UNIQUE_SHARE * sketch.rows())
        };
        is_unique() == Some(true)
    }
}

impl BoundRegion<'_> {
    pub fn relation(&self, leaf: usize) -> Option<&BaseRelation> {
        (self.base.contains(leaf)).then(|| &self.relations[self.base.rank(leaf)])
    }

    pub fn relations_of(&self, leaves: RelationSet) -> RelationSet {
        (leaves & self.base)
            .map(|leaf| self.base.rank(leaf))
            .collect()
    }

    /// The slots that a join of `leaves` must output.
    pub fn live_slots(&self, leaves: RelationSet) -> Vec<usize> {
        self.live.slots(&self.region, leaves)
    }

    pub fn plain_query(&self) -> &Query {
        (self.plain_query).get_or_init(|| named_plainly(Query::clone(&self.query)))
    }

    fn state_query(&mut self, conditions: &Conditions) {
        let region = &self.region;
        let mut query = Query {
            relations: self.relations.iter().map(BaseRelation::relation).collect(),
            ..Query::default()
        };
        let mut classes = region.classes.clone();
        for leaf in self.base {
            let join = region.leaves[leaf].attachment.as_ref();
            if let Some((class, key)) = join.and_then(|join| join.lone_key()) {
                let expr = key.clone();
                classes[class].push(Member { expr, leaf });
            }
        }
        for class in classes {
            let stored = class.iter().map(|member| self.stored(member)).collect_vec();
            for (a, b) in stored.iter().flatten().tuple_windows() {
                query.equate(*a, *b);
            }
            self.keys.push(class.into_iter().zip(stored).collect());
        }
        let mut stated: Vec<(Expr, Residual)> = Vec::new();
        for condition in &region.conditions {
            let expr = &condition.expr;
            let residual = (!condition.is_key && region.leaves_read(expr).len() > 1)
                .then(|| self.residual(expr, conditions))
                .flatten();
            self.in_query.push(residual.is_some());
            let Some(residual) = residual else {
                continue;
            };
            // Merge the inequalities on the same tables into one condition. They are not
            // independent: each bound of a range passes half of all pairs, but both together pass
            // far under a quarter.
            let joint = stated.iter_mut().find_map(|other| {
                let alike = [(&other.0, &other.1), (expr, &residual)].map(|(expr, own)| {
                    (is_bounds(expr) && distance_in(expr, &region.fields).is_none())
                        .then(|| own.relations())
                });
                let both = (alike[0]? == alike[1]?).then(|| other.0.clone().and(expr.clone()))?;
                Some((self.residual(&both, conditions)?, both, other))
            });
            match joint {
                Some((residual, both, other)) => *other = (both, residual),
                None => stated.push((expr.clone(), residual)),
            }
        }
        query.residuals = stated.into_iter().map(|(_, residual)| residual).collect();
        self.query = Arc::new(query);
    }

    fn stored(&self, member: &Member) -> Option<ColumnRef> {
        let relation = self.relation(member.leaf)?;
        let slot = plain_column(&member.expr, &self.region.fields)?;
        Some(ColumnRef {
            relation: self.base.rank(member.leaf),
            column: relation.stored_column(slot - self.region.leaves[member.leaf].slots.start)?,
        })
    }

    fn residual(&self, expr: &Expr, conditions: &Conditions) -> Option<Residual> {
        let over_tables = renumber(expr, |slot| {
            let leaf = self.region.leaf_of(slot);
            let relation = self.relation(leaf);
            let relation = relation.ok_or_else(|| internal_datafusion_err!("not a table"))?;
            let column = &relation.columns[slot - self.region.leaves[leaf].slots.start];
            renumber(column, |at| {
                Ok(numbered(self.base.rank(leaf) << COLUMN_BITS | at))
            })
        });
        let opaque = conditions.opaque(&over_tables.ok()?, |number| {
            let (relation, column) = (number >> COLUMN_BITS, number % (1 << COLUMN_BITS));
            let field = &self.relations[relation].table.schema.fields()[column];
            (ColumnRef { relation, column }, Arc::clone(field))
        })?;
        Some(distance::residual(opaque))
    }
}

/// Whether a condition is made of inequalities alone.
fn is_bounds(expr: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let mut conjuncts = split_conjunction(expr).into_iter();
    conjuncts.all(
        |part| matches!(part, Expr::BinaryExpr(test) if matches!(test.op, Lt | LtEq | Gt | GtEq)),
    )
}
