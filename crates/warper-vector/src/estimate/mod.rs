//! The default estimator. It measures the query's nearest segments, and learns how many matches lie
//! elsewhere.
//!
//! The *near* rows are the sampled rows in those segments. The *far* rows are a thin sample from
//! all over the column. The *knots* are the fixed distances at which the network predicts.
//!
//! | File | Job |
//! | --- | --- |
//! | `options` | How much of a column is sampled |
//! | `sample` | Samples a column and the table's narrow columns, within a cap on bytes |
//! | `sketch` | The sampled points, in segments |
//! | `profile` | The distances from one query to the near and far rows |
//! | `model` | Turns those distances into a count, and learns to do so better |
//! | `generate` | Makes searches to learn from |
//! | `combine` | Applies the models to queries with other filters and joins |
//! | `saved` | A model as it is stored |

mod combine;
mod generate;
mod model;
mod options;
mod profile;
mod sample;
mod saved;
mod sketch;

use serde::{Deserialize, Serialize};
use warper_core::{
    ColumnRef, DistanceFilter, DistanceJoin, Filter, Metric, Point, Query, Relation, Residual,
    TableId,
};

pub use combine::VectorModels;
pub use generate::NearbySearches;
pub use model::VectorModel;
pub use options::VectorSketchOptions;
pub use saved::SavedModel;
pub use sketch::VectorSketch;

/// A column, and a distance on it. Each has its own model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VectorColumn {
    /// The table.
    pub table: TableId,
    /// A position in its schema.
    pub column: usize,
    /// The distance.
    pub metric: Metric,
}

impl VectorColumn {
    /// Every column that `query` measures a distance on.
    pub fn used_by(query: &Query) -> impl Iterator<Item = Self> {
        let searched = query.relations.iter().flat_map(Self::searched_by);
        let joined = query
            .residuals
            .iter()
            .filter_map(|residual| match residual {
                Residual::Distance(join) => Some(Self::joined_by(query, join)),
                Residual::Opaque(_) => None,
            });
        searched.map(|(column, _)| column).chain(joined.flatten())
    }

    /// A relation's distance filters, and their columns.
    pub fn searched_by(relation: &Relation) -> impl Iterator<Item = (Self, &DistanceFilter)> {
        relation.filters.iter().filter_map(|filter| match filter {
            Filter::Distance(search) => Some((Self::of_search(relation, search), search)),
            _ => None,
        })
    }

    fn of_search(relation: &Relation, search: &DistanceFilter) -> Self {
        Self {
            table: relation.table.clone(),
            column: search.column,
            metric: search.metric,
        }
    }

    fn joined_by(query: &Query, join: &DistanceJoin) -> [Self; 2] {
        [join.left, join.right].map(|ColumnRef { relation, column }| Self {
            table: query.relations[relation].table.clone(),
            column,
            metric: join.metric,
        })
    }

    /// The query for the rows within `threshold` of `point`.
    pub fn search(&self, point: Point, threshold: f64) -> Query {
        let Self { column, metric, .. } = *self;
        let search = DistanceFilter {
            column,
            metric,
            point,
            threshold,
            exact: None,
        };
        Query::single(self.table.clone(), vec![Filter::Distance(search)])
    }

    /// The filter of a query that is one search of this column, and nothing else.
    pub fn as_search<'a>(&self, query: &'a Query) -> Option<&'a DistanceFilter> {
        let [Relation { table, filters }] = &query.relations[..] else {
            return None;
        };
        let [Filter::Distance(search)] = &filters[..] else {
            return None;
        };
        let own = (table, search.column, search.metric) == (&self.table, self.column, self.metric);
        own.then_some(search)
    }
}
