use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, filter, take};
use rayon::prelude::*;
use warper_core::{Annotator, DistanceFilter, DistanceJoin, Filter, Query, Relation, Residual};
use warper_scan::{BatchSource, Sources, mask, row_filter};

use crate::distance::to_raw;
use crate::kernel::{Block, Probe};
use crate::{Decoded, Index, Points, Result, Strategy, VectorColumn, distances};

/// How much of one side of a join is indexed at a time. Arbitrary.
const CHUNK_BYTES: usize = 64 << 20;

/// Rows searched at a time, so that their vectors stay in the cache. Arbitrary.
const BLOCK_ROWS: usize = 2048;

/// Counts distance searches, and distance joins of two tables, exactly and with any other filters.
/// It has no count for other queries.
#[derive(Clone, Default)]
pub struct VectorAnnotator {
    sources: Sources,
}

/// A relation's first distance filter, and its other filters.
struct FilteredSearch<'a> {
    position: usize,
    distance: &'a DistanceFilter,
    others: Vec<Filter>,
}

/// A batch of some of a table's columns.
struct ProjectedBatch<'a> {
    columns: &'a [usize],
    batch: RecordBatch,
}

impl ProjectedBatch<'_> {
    fn column(&self, column: usize) -> ArrayRef {
        Arc::clone(
            self.batch
                .column(self.columns.partition_point(|&c| c < column)),
        )
    }
}

impl VectorAnnotator {
    /// An annotator of the given tables. It works on rayon's current pool.
    pub fn new(sources: Sources) -> Self {
        Self { sources }
    }

    /// Counts what it can, and leaves the other queries to `fallback`.
    pub fn count_or(&self, fallback: &dyn Annotator, queries: &[Query]) -> Vec<Option<f64>> {
        let counts = self.count(queries);
        let rest = queries
            .iter()
            .zip(&counts)
            .filter(|(_, count)| count.is_none());
        let rest: Vec<_> = rest.map(|(query, _)| query.clone()).collect();
        let mut rest = fallback.count(&rest).into_iter();
        counts
            .into_iter()
            .map(|count| count.or_else(|| rest.next()?))
            .collect()
    }

    /// Counts searches of one column in a shared scan. A search whose point does not fit the column
    /// gets no count.
    fn count_searches(
        &self,
        column: &VectorColumn,
        searches: &[FilteredSearch],
    ) -> Result<Vec<Option<u64>>> {
        let filters = searches.iter().flat_map(|search| &search.others);
        let columns = columns_of(filters, column.column);
        let zeros = || vec![Some(0); searches.len()];
        let add = |a: Vec<Option<u64>>, b: Vec<Option<u64>>| {
            Ok(a.into_iter().zip(b).map(|(a, b)| Some(a? + b?)).collect())
        };
        let source = self.sources.get(&column.table)?;
        let batches = source.scan(&columns)?;
        let count = |batch| {
            count_batch(
                source,
                column,
                searches,
                &ProjectedBatch {
                    columns: &columns,
                    batch,
                },
            )
        };
        batches
            .par_bridge()
            .map(|batch| count(batch?))
            .try_reduce(zeros, add)
    }

    /// The values of `column` in the rows that pass a relation's filters.
    fn passing<'a>(
        &'a self,
        relation: &'a Relation,
        column: usize,
    ) -> Result<impl Iterator<Item = Result<ArrayRef>> + Send + 'a> {
        let columns = columns_of(&relation.filters, column);
        let batches = self.sources.get(&relation.table)?.scan(&columns)?;
        Ok(batches.map(move |batch| {
            let rows = ProjectedBatch {
                columns: &columns,
                batch: batch?,
            };
            let passed = mask(
                &relation.filters,
                &|c| rows.column(c),
                rows.batch.num_rows(),
            )?;
            Ok(filter(&rows.column(column), &passed.into())?)
        }))
    }

    fn count_join(&self, query: &Query, join: &DistanceJoin) -> Result<u64> {
        let side = |c: warper_core::ColumnRef| self.passing(&query.relations[c.relation], c.column);
        let (mut left, mut count) = (side(join.left)?.peekable(), 0);
        while left.peek().is_some() {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some(values) = left.next().transpose()?
            {
                bytes += values.to_data().get_slice_memory_size()?;
                chunk.push(values);
            }
            let chunk = concat(&Vec::from_iter(chunk.iter().map(AsRef::as_ref)))?;
            let index = Index::new(Decoded::new(&chunk, join.metric, None)?, Strategy::Blocked);
            let pairs = |right: Result<ArrayRef>| count_pairs(join, &index, &chunk, &right?);
            count += side(join.right)?
                .par_bridge()
                .map(pairs)
                .sum::<Result<u64>>()?;
        }
        Ok(count)
    }
}

fn columns_of<'a>(filters: impl IntoIterator<Item = &'a Filter>, also: usize) -> Vec<usize> {
    let columns = filters.into_iter().flat_map(Filter::columns).copied();
    Vec::from_iter(BTreeSet::from_iter(columns.chain([also])))
}

fn count_batch(
    source: &dyn BatchSource,
    column: &VectorColumn,
    searches: &[FilteredSearch],
    rows: &ProjectedBatch,
) -> Result<Vec<Option<u64>>> {
    let values = rows.column(column.column);
    let Decoded {
        points,
        rows: row_of,
        irregular,
        ..
    } = Decoded::new(&values, column.metric, None)?;
    let mut queries = Points::new(column.metric, points.width());
    let fitting = searches
        .iter()
        .enumerate()
        .filter(|(_, s)| queries.push(&s.distance.point));
    let fitting: Vec<_> = fitting.collect();
    let passing = fitting.iter().map(|(_, search)| {
        if search.others.is_empty() {
            Ok(None)
        } else {
            mask(&search.others, &|c| rows.column(c), values.len()).map(Some)
        }
    });
    let passing = passing.collect::<Result<Vec<_>, _>>()?;
    let passes = |query: usize, row: u32| {
        passing[query]
            .as_ref()
            .is_none_or(|m| m.value(row as usize))
    };

    let probe = |(query, (_, search)): (usize, &(usize, &FilteredSearch))| Probe {
        query,
        limit: to_raw(column.metric, search.distance.threshold),
    };
    let mut probes: Vec<_> = fitting.iter().enumerate().map(probe).collect();
    let (mut certain, mut unsure) = (vec![0; probes.len()], vec![Vec::new(); probes.len()]);
    let block = Block::of(&points);
    for start in points.all().step_by(BLOCK_ROWS) {
        source.checkpoint()?;
        let range = start..points.len().min(start + BLOCK_ROWS);
        block.scan(range, &queries, &mut probes, &mut |probe, hit| match (
            passes(probe.query, row_of[hit.row]),
            hit.raw + hit.error <= probe.limit,
        ) {
            (true, true) => certain[probe.query] += 1,
            (true, false) => unsure[probe.query].push(hit.row),
            (false, _) => {}
        });
    }

    let mut counts = vec![None; searches.len()];
    for (query, (at, FilteredSearch { distance, .. })) in fitting.into_iter().enumerate() {
        let unsure = unsure[query].iter().copied();
        let odd = irregular.iter().copied().filter(|&row| passes(query, row));
        let settled = match distance
            .exact
            .as_ref()
            .and_then(|exact| row_filter(exact).ok())
        {
            Some(exact) => {
                let rows = UInt32Array::from_iter_values(unsure.map(|p| row_of[p]).chain(odd));
                let settle = || exact.mask(&[take(&values, &rows, None)?], rows.len());
                if rows.is_empty() {
                    Some(0)
                } else {
                    settle().ok().map(|m| m.count_set_bits())
                }
            }
            None => {
                let within =
                    |&point: &usize| queries.distance(query, &points, point) <= distance.threshold;
                Some(unsure.filter(within).count())
            }
        };
        counts[at] = settled.map(|settled| certain[query] + settled as u64);
    }
    Ok(counts)
}

fn count_pairs(
    join: &DistanceJoin,
    index: &Index,
    left: &ArrayRef,
    right: &ArrayRef,
) -> Result<u64> {
    let (mut search, mut count) = (index.search(right, None, join.threshold, None)?, 0);
    let mut unsure = Vec::new();
    while search.advance(index, None, |pair| {
        if pair.certain {
            count += 1
        } else {
            unsure.push(pair)
        }
    }) {
        if unsure.is_empty() {
            continue;
        }
        let rows = unsure.len();
        let (l, r): (Vec<_>, Vec<_>) = unsure.drain(..).map(|p| (p.indexed, p.query)).unzip();
        let l = take(left, &UInt32Array::from(l), None)?;
        let r = take(right, &UInt32Array::from(r), None)?;
        count += match &join.exact {
            Some(exact) => {
                let columns = exact
                    .columns
                    .iter()
                    .map(|c| Arc::clone(if *c == join.left { &l } else { &r }));
                row_filter(exact)?
                    .mask(&Vec::from_iter(columns), rows)?
                    .count_set_bits()
            }
            None => {
                let distances = distances(join.metric, &l, &r)?;
                distances
                    .iter()
                    .flatten()
                    .filter(|&d| d <= join.threshold)
                    .count()
            }
        } as u64;
    }
    Ok(count)
}

impl Annotator for VectorAnnotator {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        let mut counts = vec![None; queries.len()];
        let mut searches = BTreeMap::<_, Vec<_>>::new();
        let note = |_: &crate::VectorError| tracing::debug!("cannot count by distance");
        for (position, query) in queries.iter().enumerate() {
            match (
                &query.relations[..],
                &query.classes[..],
                &query.residuals[..],
            ) {
                ([relation], [], []) => {
                    let Some((column, distance)) = VectorColumn::searched_by(relation).next()
                    else {
                        continue;
                    };
                    let is_other = |f: &&Filter| !matches!(f, Filter::Distance(d) if std::ptr::eq(d, distance));
                    let others = relation.filters.iter().filter(is_other).cloned().collect();
                    searches.entry(column).or_default().push(FilteredSearch {
                        position,
                        distance,
                        others,
                    });
                }
                ([_, _], [], [Residual::Distance(join)]) => {
                    counts[position] = self.count_join(query, join).inspect_err(note).ok();
                }
                _ => {}
            }
        }
        for (column, searches) in searches {
            let found = self.count_searches(&column, &searches).inspect_err(note);
            for (search, count) in searches.iter().zip(found.unwrap_or_default()) {
                counts[search.position] = count;
            }
        }
        counts
            .into_iter()
            .map(|count| Some(count? as f64))
            .collect()
    }
}
