use std::collections::BTreeMap;

use arrow::buffer::BooleanBuffer;
use warper_core::{
    DistanceFilter, DistanceJoin, Estimate, Estimator, Filter, Metric, Query, Relation,
    RelationSet, Residual, Source, Subplans, owned_subplans,
};

use super::profile::QueryDistances;
use super::{VectorColumn, VectorModel};
use crate::segments::spaced;

/// The most points of one side of a join that are searched for: a few milliseconds' worth.
const JOIN_SEARCHES: usize = 256;
const EDIT_JOIN_SEARCHES: usize = 64;

/// The models of some vector columns.
#[derive(Clone, Debug, Default)]
pub struct VectorModels(BTreeMap<VectorColumn, VectorModel>);

/// The share of rows that a distance keeps in every join of `relations`.
struct Factor {
    relations: RelationSet,
    share: Estimate,
}

impl VectorModels {
    /// Adds or replaces the model of its column.
    pub fn insert(&mut self, model: VectorModel) {
        self.0.insert(model.sketch().column().clone(), model);
    }

    /// The model of one column.
    pub fn get(&self, column: &VectorColumn) -> Option<&VectorModel> {
        self.0.get(column)
    }

    /// A model of `metric` on some column of the tables of `query`.
    pub fn of_tables(&self, query: &Query, metric: Metric) -> Option<&VectorModel> {
        let is_read = |table: &_| {
            query
                .relations
                .iter()
                .any(|relation| relation.table == *table)
        };
        let mut models = self.0.iter();
        Some(
            models
                .find(|(of, _)| of.metric == metric && is_read(&of.table))?
                .1,
        )
    }

    /// Drops the models of the columns that fail `keep`.
    pub fn retain(&mut self, mut keep: impl FnMut(&VectorColumn) -> bool) {
        self.0.retain(|column, _| keep(column));
    }

    /// The share of pairs that a pruned join must measure, for one of `query`'s distance joins.
    pub fn unpruned_share(&self, query: &Query, metric: Metric, threshold: f64) -> Option<f64> {
        let columns =
            joins_within(query, metric, threshold).map(|join| VectorColumn::joined_by(query, join));
        let models = columns.flatten().filter_map(|column| self.get(&column));
        let largest = models.max_by(|a, b| {
            a.sketch()
                .sampled
                .table_rows
                .total_cmp(&b.sketch().sampled.table_rows)
        });
        Some(largest?.sketch().unpruned_share(threshold))
    }

    /// The share of pairs that one of `query`'s distance joins keeps.
    pub fn share_within(&self, query: &Query, metric: Metric, threshold: f64) -> Option<f64> {
        let join = joins_within(query, metric, threshold).next()?;
        Some(self.join_share(query, join)?.rows)
    }

    /// Estimates the sub-plans of `query`. These models answer for its distances, and `base` for
    /// the rest. A distance is assumed to be independent of everything but its own tables' filters.
    pub fn subplans<'a>(&self, base: &'a dyn Estimator, query: &'a Query) -> Subplans<'a> {
        if !VectorColumn::used_by(query).any(|column| self.0.contains_key(&column)) {
            return base.subplans(query);
        }
        let (mut rest, mut factors) = (query.clone(), Vec::new());
        let mut taken = |relations, share: Option<Estimate>| {
            factors.extend(share.map(|share| Factor { relations, share }));
            share.is_some()
        };
        for (at, relation) in query.relations.iter().enumerate() {
            rest.relations[at].filters.retain(|filter| match filter {
                Filter::Distance(search) => {
                    !taken(RelationSet::of(at), self.search_share(relation, search))
                }
                _ => true,
            });
        }
        rest.residuals.retain(|residual| match residual {
            Residual::Distance(join) => !taken(residual.relations(), self.join_share(query, join)),
            Residual::Opaque(_) => true,
        });
        let mut rest = owned_subplans(base, rest);
        Box::new(move |relations| {
            let mut estimate = rest(relations)?;
            for Factor { share, .. } in factors.iter().filter(|f| relations.covers(f.relations)) {
                estimate.rows *= share.rows;
                estimate.low *= share.low;
                estimate.high *= share.high;
                estimate.source = share.source;
            }
            Some(estimate)
        })
    }

    fn search_share(&self, relation: &Relation, search: &DistanceFilter) -> Option<Estimate> {
        let model = self.get(&VectorColumn::of_search(relation, search))?;
        let passing = FilteredSketch::new(model, relation);
        Some(passing.share(&model.profile(&search.point)?, search.threshold))
    }

    /// Searches the larger side for some points of the smaller.
    fn join_share(&self, query: &Query, join: &DistanceJoin) -> Option<Estimate> {
        let [left, right] = VectorColumn::joined_by(query, join);
        let left = FilteredSketch::new(self.get(&left)?, &query.relations[join.left.relation]);
        let right = FilteredSketch::new(self.get(&right)?, &query.relations[join.right.relation]);
        let (small, large) = if left.rows() <= right.rows() {
            (left, right)
        } else {
            (right, left)
        };
        let sketch = small.model.sketch();
        let rows = match &small.mask {
            Some(mask) => Vec::from_iter(mask.set_indices()),
            None => Vec::from_iter(0..sketch.len()),
        };
        let searches = if join.metric == Metric::Edit {
            EDIT_JOIN_SEARCHES
        } else {
            JOIN_SEARCHES
        };
        let points = sketch.points(spaced(rows.len(), searches).map(|i| rows[i]));
        if points.width() != large.model.sketch().segments.centres.width() {
            return None;
        }
        let share = |query| {
            large.share(
                &QueryDistances::new(large.model.sketch(), &points, query),
                join.threshold,
            )
        };
        let shares: Vec<_> = points.all().map(share).collect();

        let count = shares.len() as f64;
        let mean = |of: &dyn Fn(&Estimate) -> f64| shares.iter().map(of).sum::<f64>() / count;
        // A join with no match in sight may still have a few.
        let share = mean(&|s| s.rows).max(0.5 / (count * large.rows()));
        let unsearched = (1.0 - count / small.rows()).max(0.0);
        let scatter = mean(&|s| (s.rows / share - 1.0).powi(2)) * unsearched / count;
        let own = mean(&|s| ((s.high - s.rows) / share / 2.0).powi(2)) / count;
        // The searches' errors share a bias, of about this size on the benchmark.
        let sigma = ((scatter + own).ln_1p() + 0.05_f64.powi(2)).sqrt();
        let with_points = sketch.len() as f64 * sketch.sampled.weight / sketch.sampled.table_rows;
        let source = shares.first().map_or(Source::Sketch, |s| s.source);
        Some(Estimate::log_normal(share * with_points, sigma, source))
    }
}

fn joins_within(
    query: &Query,
    metric: Metric,
    threshold: f64,
) -> impl Iterator<Item = &DistanceJoin> {
    query
        .residuals
        .iter()
        .filter_map(move |residual| match residual {
            Residual::Distance(join) if (join.metric, join.threshold) == (metric, threshold) => {
                Some(join)
            }
            _ => None,
        })
}

/// The sampled rows of a column that pass its table's ordinary filters.
struct FilteredSketch<'a> {
    model: &'a VectorModel,
    mask: Option<BooleanBuffer>,
    overall: f64,
}

impl<'a> FilteredSketch<'a> {
    fn new(model: &'a VectorModel, relation: &Relation) -> Self {
        let mask = model.sketch().passing(&relation.filters);
        let overall = mask
            .as_ref()
            .map_or(1.0, |m| m.count_set_bits() as f64 / m.len() as f64);
        Self {
            model,
            mask,
            overall,
        }
    }

    fn rows(&self) -> f64 {
        self.overall * self.model.sketch().sampled.table_rows
    }

    /// The share of these rows that are within `threshold` of a point.
    fn share(&self, profile: &QueryDistances, threshold: f64) -> Estimate {
        let raw = self.model.raw(threshold);
        let estimate = self.model.rows(profile, raw);
        let among = self.mask.as_ref().map_or(1.0, |mask| {
            profile.share_among(raw, estimate.rows, mask, self.overall)
        });
        let share = |rows: f64| (rows * among / self.rows()).min(1.0);
        Estimate {
            rows: share(estimate.rows),
            low: share(estimate.low),
            high: share(estimate.high),
            ..estimate
        }
    }
}
