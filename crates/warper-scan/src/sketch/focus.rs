//! Finds a workload's rare filters.
//!
//! A rare filter passes few sampled rows, and those few decide the worst estimates. So the rows
//! that pass such filters are sampled more often.

use std::collections::BTreeMap;
use std::slice;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use warper_core::{Filter, Query, TableId, fingerprint};

use super::opaque::BudgetedFilter;
use super::selection::FilteredSample;
use super::table::TableSketch;
use crate::{Result, filter};

/// The largest fraction of a sample that rare filters can claim.
const FOCUS_SHARE: f64 = 0.25;
/// A filter is rare if it passes at most this share of a table.
const RARE_SHARE: f64 = 0.02;
/// The most filters that are kept for each set of columns, and the most such sets. Both arbitrary.
const FILTERS_PER_GROUP: usize = 8;
const MAX_GROUPS: usize = 6;
/// A rare filter runs twice on every row of its table, so it may cost little more than reading does.
const MAX_NANOS_PER_ROW: f64 = 500.0;

/// The rare filters on one table, grouped by their columns.
#[derive(Default)]
pub(super) struct RareFilters<'a> {
    pub groups: Vec<FilterGroup<'a>>,
}

pub(super) struct FilterGroup<'a> {
    filters: Vec<&'a Filter>,
    /// The sampled rows that the group may claim.
    pub budget: f64,
}

impl<'a> RareFilters<'a> {
    /// `workload` has the latest queries last.
    pub fn new(
        table: &TableId,
        sketch: &TableSketch,
        workload: &[&'a Query],
        sample_rows: usize,
    ) -> Self {
        if sketch.is_whole() {
            return Self::default();
        }
        let relations = workload.iter().rev().flat_map(|query| &query.relations);
        let filters = relations
            .filter(|r| r.table == *table)
            .flat_map(|r| &r.filters);
        let mut groups = BTreeMap::<&[usize], (Vec<&Filter>, f64)>::new();
        for filter in filters.unique_by(fingerprint) {
            let is_full = groups
                .get(filter.columns())
                .is_some_and(|g| g.0.len() >= FILTERS_PER_GROUP);
            let is_cheap = filter.opaque().is_none_or(|opaque| {
                BudgetedFilter::new(sketch, opaque)
                    .is_some_and(|f| f.nanos_per_row <= MAX_NANOS_PER_ROW)
            });
            if !is_full
                && is_cheap
                && let Some(passing) = FilteredSample::new(sketch, slice::from_ref(filter))
                && passing.scaling.rows <= RARE_SHARE * sketch.rows
            {
                let (filters, rows) = groups.entry(filter.columns()).or_default();
                filters.push(filter);
                *rows += passing.scaling.rows.max(1.0);
            }
        }
        let groups = groups
            .into_values()
            .sorted_by_key(|(filters, _)| usize::MAX - filters.len());
        let groups = groups.take(MAX_GROUPS).collect_vec();
        let filters: usize = groups.iter().map(|(filters, _)| filters.len()).sum();
        let each = FOCUS_SHARE * sample_rows as f64 / filters as f64;
        let groups = groups.into_iter().map(|(filters, rows)| FilterGroup {
            // Allow for more rows than estimated, since the old sample may have missed most of
            // them.
            budget: (each * filters.len() as f64).min(4.0 * rows),
            filters,
        });
        Self {
            groups: groups.collect(),
        }
    }

    pub fn budget(&self) -> f64 {
        self.groups.iter().map(|group| group.budget).sum()
    }

    pub fn columns(&self) -> impl Iterator<Item = &usize> {
        self.groups
            .iter()
            .flat_map(|group| group.filters[0].columns())
    }
}

impl FilterGroup<'_> {
    /// The rows that pass any of the group's filters. A filter that raises an error passes no row.
    pub fn mask(&self, column: &dyn Fn(usize) -> ArrayRef, rows: usize) -> BooleanBuffer {
        let masks = self
            .filters
            .iter()
            .map(|one| filter::mask(slice::from_ref(one), column, rows));
        let masks = masks.filter_map(Result::ok);
        masks.fold(BooleanBuffer::new_unset(rows), |any, one| &any | &one)
    }
}
