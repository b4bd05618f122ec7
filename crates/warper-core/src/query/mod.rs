//! What estimators and annotators are asked about: filtered tables, and the joins among them.
//!
//! [`Query`] is in this file. `filter` and `distance` have the conditions that Warper understands,
//! and `opaque` the rest. `column` and `relation_set` name the parts of a query.

mod column;
mod distance;
mod filter;
mod opaque;
mod relation_set;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use column::ColumnRef;
pub use distance::{DistanceFilter, DistanceJoin, Metric, Point};
pub use filter::{Filter, Value};
pub use opaque::{Evaluator, Opaque};
pub use relation_set::RelationSet;

/// Names one table among all that an estimator serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(Arc<str>);

impl TableId {
    /// The table's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for TableId {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One use of a table in a query. A self-join has two.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Relation {
    /// The table that is read.
    pub table: TableId,
    /// A row counts if it passes all of these.
    pub filters: Vec<Filter>,
}

/// A condition on several relations that is not an equality of columns.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Residual {
    /// Two columns lie within a distance of each other.
    Distance(DistanceJoin),
    /// Anything else.
    Opaque(Opaque<ColumnRef>),
}

impl Residual {
    /// The relations that the condition reads.
    pub fn relations(&self) -> RelationSet {
        match self {
            Self::Distance(join) => [join.left.relation, join.right.relation]
                .into_iter()
                .collect(),
            Self::Opaque(opaque) => opaque.columns.iter().map(|c| c.relation).collect(),
        }
    }

    /// The condition as the engine evaluates it, if the engine supplied it.
    pub fn opaque(&self) -> Option<&Opaque<ColumnRef>> {
        match self {
            Self::Distance(join) => join.exact.as_ref(),
            Self::Opaque(opaque) => Some(opaque),
        }
    }

    fn renumbered(&self, renumber: impl Fn(ColumnRef) -> ColumnRef + Copy) -> Self {
        match self {
            Self::Distance(join) => Self::Distance(DistanceJoin {
                left: renumber(join.left),
                right: renumber(join.right),
                exact: join.exact.as_ref().map(|exact| exact.map_columns(renumber)),
                ..*join
            }),
            Self::Opaque(opaque) => Self::Opaque(opaque.map_columns(renumber)),
        }
    }
}

/// An inner join of up to [`RelationSet::CAPACITY`] filtered tables, or one filtered table.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Query {
    /// The tables and their filters.
    pub relations: Vec<Relation>,
    /// The equi-join keys, closed transitively: all columns of one class are equal and not NULL.
    pub classes: Vec<Vec<ColumnRef>>,
    /// The other join conditions.
    pub residuals: Vec<Residual>,
}

impl Query {
    /// The rows of one table that pass all `filters`.
    pub fn single(table: TableId, filters: Vec<Filter>) -> Self {
        Self {
            relations: vec![Relation { table, filters }],
            ..Self::default()
        }
    }

    /// Adds the join condition `left = right`, and all that follows from it.
    pub fn equate(&mut self, left: ColumnRef, right: ColumnRef) {
        let mut merged: Vec<_> = self
            .classes
            .extract_if(.., |class| class.contains(&left) || class.contains(&right))
            .flatten()
            .chain([left, right])
            .collect();
        merged.sort_unstable();
        merged.dedup();
        self.classes.push(merged);
        self.classes.sort_unstable();
    }

    /// The memory that the query holds, with its literals and evaluators, even if it shares them.
    pub fn bytes(&self) -> usize {
        let relations = self.relations.iter().map(|relation| {
            let filters = relation.filters.iter().map(Filter::bytes);
            size_of::<Relation>() + relation.table.0.len() + filters.sum::<usize>()
        });
        let classes = (self.classes.iter()).map(|class| size_of_val(class) + size_of_val(&**class));
        let residuals = self.residuals.iter().map(|residual| {
            size_of::<Residual>() + residual.opaque().map_or(0, Opaque::heap_bytes)
        });
        size_of::<Self>() + relations.chain(classes).chain(residuals).sum::<usize>()
    }

    /// Whether a condition has no evaluator, as after loading from storage.
    pub(crate) fn lacks_evaluator(&self) -> bool {
        let filters = self.relations.iter().flat_map(|relation| &relation.filters);
        let filters = filters.filter_map(Filter::opaque).map(|o| &o.evaluator);
        let residuals = self.residuals.iter().filter_map(Residual::opaque);
        (filters.chain(residuals.map(|o| &o.evaluator))).any(Evaluator::is_empty)
    }

    /// The set of all relations.
    pub fn all(&self) -> RelationSet {
        (0..self.relations.len()).collect()
    }

    /// The relations of each class of keys, and of each other join condition.
    pub(crate) fn links(&self) -> impl Iterator<Item = RelationSet> {
        let classes = self.classes.iter();
        let classes = classes.map(|class| class.iter().map(|c| c.relation).collect());
        classes.chain(self.residuals.iter().map(Residual::relations))
    }

    /// The sub-plans that need no cross join, smallest first: what a planner asks about. Only the
    /// first 256 are given, which is all for up to eight relations.
    pub fn connected_parts(&self) -> Vec<RelationSet> {
        const MOST: usize = 256;
        let mut parts = Vec::from_iter(self.all().map(RelationSet::of));
        for at in 0..MOST {
            let Some(&part) = parts.get(at) else { break };
            let touching = self.links().filter(|link| link.overlaps(part));
            for next in touching.flat_map(|link| link - part) {
                let larger = part | RelationSet::of(next);
                if parts.len() < MOST && !parts.contains(&larger) {
                    parts.push(larger);
                }
            }
        }
        parts
    }

    /// The sub-plan that joins only `relations`, which are renumbered from 0.
    pub fn restrict(&self, relations: RelationSet) -> Self {
        let renumber = |column: ColumnRef| ColumnRef {
            relation: relations.rank(column.relation),
            ..column
        };
        let classes = self.classes.iter().filter_map(|class| {
            let kept = class.iter().filter(|c| relations.contains(c.relation));
            let kept: Vec<_> = kept.copied().map(renumber).collect();
            let joins = kept.iter().any(|c| c.relation != kept[0].relation);
            joins.then_some(kept)
        });
        let residuals = self.residuals.iter();
        Self {
            relations: relations.map(|r| self.relations[r].clone()).collect(),
            classes: classes.collect(),
            residuals: residuals
                .filter(|residual| relations.covers(residual.relations()))
                .map(|residual| residual.renumbered(renumber))
                .collect(),
        }
    }
}
