use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use warper_core::{Filter, Metric};
use warper_scan::BatchSource;

use super::VectorColumn;
use super::options::VectorSketchOptions;
use super::sample::ColumnSample;
use crate::distance::{from_raw, is_squared, to_raw};
use crate::kernel::Block;
use crate::segments::{Segments, ShouldContinue, spaced};
use crate::{Index, Points, Result, VectorError};

/// A query measures every centre, and this share of the column in its nearest segments.
const NEAR_SHARE: f64 = 0.0095;

/// Codes and sets cluster poorly and are cheap to measure, so they get this many times more near
/// rows.
const CHEAP_FACTOR: f64 = 2.0;

/// The fewest and the most near rows. A column with fewer rows than the fewest is counted exactly.
const NEAR_ROWS: Range<usize> = 300..2048;

/// How many centres and far rows there are for each near row. In a large column, centres, far rows
/// and near rows together stay within 2% of the rows.
const CENTRES_PER_NEAR_ROW: f64 = 1.0;
const FAR_PER_NEAR_ROW: f64 = 0.1;

/// Items compared to find each kept point's centre: about three seconds' work. Fewer points are
/// kept where they cost more, as long texts do.
const MAX_CLUSTERING_WORK: f64 = 1.2e11;

/// When the data changes, the centres are reused until a segment has this many times its fair share
/// of points. Arbitrary.
const MAX_IMBALANCE: usize = 16;

/// The rows and queries that are sampled to estimate how well a join could prune. Arbitrary.
const PRUNING_ROWS: usize = 8192;
const PRUNING_QUERIES: usize = 32;
const PRUNING_QUANTILES: usize = 128;

/// A sample of a column's points in segments, with the narrow columns of the same rows.
#[derive(Debug)]
pub struct VectorSketch {
    pub(super) of: VectorColumn,
    pub(super) options: VectorSketchOptions,
    pub(super) sampled: SampleFacts,
    pub(super) segments: Segments,
    pub(super) centres: Block,
    pub(super) near_rows: usize,
    /// The far rows, which are a thin sample of the segments' block, and their positions in that
    /// block.
    pub(super) far: Block,
    pub(super) far_rows: Vec<usize>,
}

/// What a sketch knows besides its points.
#[derive(Debug)]
pub struct SampleFacts {
    pub table_rows: f64,
    /// How many of the column's points each kept one stands for.
    pub weight: f64,
    pub attributes: BTreeMap<usize, ArrayRef>,
    /// Quantiles of the raw threshold below which a join prunes a pair.
    pub prunable: Vec<f64>,
}

impl VectorSketch {
    /// Reads the table once, and clusters on rayon's current pool.
    pub fn new(
        source: &dyn BatchSource,
        of: VectorColumn,
        options: VectorSketchOptions,
    ) -> Result<Self> {
        Self::build(source, of, options, None)
    }

    /// The sketch of the table as it is now. Rows join their nearest segment, unless that leaves
    /// the segments so uneven that they must be found anew.
    pub fn refreshed(&self, source: &dyn BatchSource) -> Result<Self> {
        Self::build(
            source,
            self.of.clone(),
            self.options,
            Some(&self.segments.centres),
        )
    }

    fn build(
        source: &dyn BatchSource,
        of: VectorColumn,
        options: VectorSketchOptions,
        centres: Option<&Points>,
    ) -> Result<Self> {
        let mut sample = ColumnSample::read(source, &of, &options)?;
        let effort = match of.metric {
            Metric::Hamming | Metric::Jaccard => CHEAP_FACTOR,
            _ => 1.0,
        };
        let near_rows = ((effort * NEAR_SHARE * sample.all_points as f64) as usize)
            .clamp(NEAR_ROWS.start, NEAR_ROWS.end);
        let centres_for = |points: &Points| {
            ((CENTRES_PER_NEAR_ROW * near_rows as f64) as usize).min(points.len().div_ceil(32))
        };
        while (sample.points.len() * centres_for(&sample.points)) as f64 * sample.points.pair_work()
            > MAX_CLUSTERING_WORK
        {
            sample.thin()?;
        }
        let (points, count) = (&sample.points, centres_for(&sample.points));
        if points.is_empty() {
            return Err(VectorError::Empty(of.metric));
        }
        let should_continue = &|| source.checkpoint().is_ok();
        let is_even = |s: &Segments| {
            s.rows
                .iter()
                .all(|rows| rows.len() <= MAX_IMBALANCE * points.len() / count)
        };
        let segments = centres
            .filter(|centres| centres.width() == points.width())
            .map(|centres| Segments::around(points, centres, should_continue))
            .filter(is_even)
            .unwrap_or_else(|| Segments::cluster_while(points, count, should_continue));
        let prunable = prunable(points, should_continue);
        source.checkpoint()?;

        let sampled = SampleFacts {
            table_rows: sample.table_rows as f64,
            weight: sample.all_points as f64 / points.len() as f64,
            attributes: sample.attributes_in(&segments.order)?,
            prunable,
        };
        Ok(Self::of_segments(of, options, segments, near_rows, sampled))
    }

    pub(super) fn of_segments(
        of: VectorColumn,
        options: VectorSketchOptions,
        segments: Segments,
        near_rows: usize,
        sampled: SampleFacts,
    ) -> Self {
        let far = (FAR_PER_NEAR_ROW * near_rows as f64) as usize;
        let far_rows = Vec::from_iter(spaced(segments.order.len(), far));
        Self {
            of,
            options,
            sampled,
            centres: Block::of(&segments.centres),
            near_rows,
            far: Block::of(&segments.points(far_rows.iter().copied())),
            far_rows,
            segments,
        }
    }

    /// The column.
    pub fn column(&self) -> &VectorColumn {
        &self.of
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let attributes = warper_scan::held_bytes(self.sampled.attributes.values());
        self.segments.bytes() + self.centres.bytes() + self.far.bytes() + attributes
    }

    /// The share of pairs that a pruned join of this column must still measure.
    pub fn unpruned_share(&self, threshold: f64) -> f64 {
        let raw = to_raw(self.of.metric, threshold);
        let below = self.sampled.prunable.partition_point(|&limit| limit <= raw);
        ((below + 1) as f64 / self.sampled.prunable.len() as f64).min(1.0)
    }

    pub(super) fn len(&self) -> usize {
        self.segments.order.len()
    }

    /// How many far rows come before a row of the segments' block.
    pub(super) fn far_before(&self, row: usize) -> usize {
        self.far_rows.partition_point(|&far| far < row)
    }

    /// Some kept rows' points.
    pub(super) fn points(&self, rows: impl IntoIterator<Item = usize>) -> Points {
        self.segments.points(rows)
    }

    /// The sampled rows that pass those `filters` whose columns were sampled. `None` if there is no
    /// such filter, if one cannot be evaluated, or if no row passes.
    pub(super) fn passing(&self, filters: &[Filter]) -> Option<BooleanBuffer> {
        let is_kept = |filter: &&Filter| {
            filter
                .columns()
                .iter()
                .all(|c| self.sampled.attributes.contains_key(c))
        };
        let filters: Vec<_> = filters.iter().filter(is_kept).cloned().collect();
        let column = |column| Arc::clone(&self.sampled.attributes[&column]);
        let mask =
            (!filters.is_empty()).then(|| warper_scan::mask(&filters, &column, self.len()))?;
        mask.ok().filter(|mask| mask.count_set_bits() > 0)
    }
}

/// Clusters a sample as a join would, and sees how far its points are from other segments.
fn prunable(points: &Points, should_continue: ShouldContinue) -> Vec<f64> {
    if points.metric == Metric::InnerProduct {
        return Vec::new();
    }
    let sample = points.take(spaced(points.len(), PRUNING_ROWS));
    let count = Index::segments(points.len() as f64).min(sample.len() as f64 / 32.0);
    let segments = Segments::cluster_while(&sample, count.max(1.0) as usize, should_continue);
    let centres = Block::of(&segments.centres);
    let plain = if is_squared(points.metric) {
        Metric::Euclidean
    } else {
        Metric::Manhattan
    };
    let (mut limits, mut distances) = (Vec::new(), Vec::new());
    for query in spaced(sample.len(), PRUNING_QUERIES) {
        distances.clear();
        centres.distances(&[segments.centres.all()], &sample, query, &mut distances);
        for ((rows, &radius), &raw) in segments.rows.iter().zip(&segments.radii).zip(&distances) {
            let gap = from_raw(plain, raw.into()) - from_raw(plain, radius);
            limits.extend(std::iter::repeat_n(to_raw(plain, gap) as f32, rows.len()));
        }
    }
    limits.sort_by(f32::total_cmp);
    spaced(limits.len(), PRUNING_QUANTILES)
        .map(|i| limits[i].into())
        .collect()
}
