use std::ops::Range;

use arrow::array::Array;
use arrow::buffer::NullBuffer;

use super::classes::{Class, Classes, Keys};
use super::index::{Layout, TILE_POINTS};
use super::{DistanceLimits, Index, Pair, Role};
use crate::distance::to_raw;
use crate::kernel::{Block, Hit, Probe};
use crate::{Decoded, Points, Result};

/// The most queries in a tile. Together with a tile's points, this bounds the pairs of one step.
const TILE_QUERIES: usize = 192;

/// The points in a query's first tile. The query has no distance limit yet, so all of them become
/// pairs.
const FIRST_TILE_POINTS: usize = 32;

/// A step goes on through small groups of keys until it has looked at this many pairs.
const MIN_STEP_PAIRS: usize = 2048;

/// Where pairs with a NULL come in the order of distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Nulls {
    /// Before all others.
    First,
    /// After them.
    Last,
}

impl Nulls {
    pub(super) fn raw(self) -> f32 {
        match self {
            Self::First => f32::MIN,
            Self::Last => f32::INFINITY,
        }
    }
}

/// A search in progress. It advances a tile at a time, so that its pairs can be streamed.
#[derive(Debug)]
pub struct PairSearch {
    queries: Points,
    classes: Classes,
    /// The row of each of `queries`, and their order among the measured rows.
    rows: Vec<u32>,
    order: Vec<u32>,
    /// The queries, for the centres to scan.
    packed: Option<Block>,
    threshold: f64,
    /// The raw distance that the first round over the segments searches within.
    first_reach: f64,
    /// What is left to do, last first.
    tasks: Vec<Task>,
    sweep: Sweep,
}

#[derive(Debug)]
enum Task {
    /// Measures some indexed points against some of the measured rows of the queries.
    Group([Range<usize>; 2]),
    /// Measures a segment against the queries that can reach it.
    Segment(usize),
    /// Measures a segment against the other queries whose limits still exceed the first round's
    /// reach.
    Farther(usize),
    UnmeasuredPairs(UnmeasuredPairs),
}

/// The progress of measuring some queries against a range of indexed points.
#[derive(Debug, Default)]
struct Sweep {
    probes: Vec<Probe>,
    next_probe: usize,
    points: Range<usize>,
    points_done: usize,
}

/// All pairs of some indexed rows and some queries, which the kernels cannot measure.
#[derive(Debug)]
struct UnmeasuredPairs {
    sides: [(Class, Range<usize>); 2],
    lower: f32,
    /// How many pairs have been emitted for the first row of the outer loop.
    done: usize,
}

impl Index {
    /// Starts to pair the rows of `queries` with the indexed rows within `threshold`, which may be
    /// infinite. Rows that are NULL are paired only if `nulls` gives them a place.
    pub fn search(
        &self,
        queries: &dyn Array,
        keys: Option<Keys>,
        threshold: f64,
        nulls: Option<Nulls>,
    ) -> Result<PairSearch> {
        let has_partner = |key: &Option<u64>| key.is_some_and(|key| self.classes.has_key(key));
        let wanted = keys.map(|keys| NullBuffer::from_iter(keys.iter().map(has_partner)));
        let (column, mut queries) = (queries, Decoded::empty(self.like.metric));
        queries.points.width = self.like.width;
        queries.append_some(column, 0, wanted.as_ref())?;
        let mut order = Vec::from_iter(0..queries.points.len() as u32);
        let classes = Classes::new(&queries, &mut order, keys);
        let (mut tasks, mut measured, mut packed) = (Vec::new(), Vec::new(), None);
        for key in classes.distinct_keys() {
            let ranges = |classes: &Classes| {
                let ranges = Class::ALL.map(|class| (class, classes.with_key(class, key)));
                ranges.into_iter().filter(|(_, range)| !range.is_empty())
            };
            for query in ranges(&classes) {
                for indexed in ranges(&self.classes) {
                    let lower = match (indexed.0, query.0) {
                        (Class::Measured, Class::Measured) => {
                            measured.push(Task::Group([indexed.1, query.1.clone()]));
                            continue;
                        }
                        (Class::Null, _) | (_, Class::Null) => nulls.map(Nulls::raw),
                        _ => Some(f32::MIN),
                    };
                    tasks.extend(lower.map(|lower| {
                        Task::UnmeasuredPairs(UnmeasuredPairs {
                            sides: [indexed, query.clone()],
                            lower,
                            done: 0,
                        })
                    }));
                }
            }
        }
        if let Layout::Pruned(segments) = &self.layout {
            packed = Some(Block::of(&queries.points));
            measured = (0..segments.rows.len()).rev().map(Task::Segment).collect();
        }
        // Measuring runs first, since the limits that it finds may rule out a row's pairs with
        // NULLs.
        tasks.append(&mut measured);
        let threshold = to_raw(self.like.metric, threshold);
        Ok(PairSearch {
            threshold,
            first_reach: threshold,
            queries: queries.points,
            rows: queries.rows,
            classes,
            order,
            packed,
            tasks,
            sweep: Sweep::default(),
        })
    }
}

impl PairSearch {
    /// Makes a new search of a pruned index look only within `distance` at first. A second round
    /// then looks as far as the queries' limits still require.
    pub fn look_first_within(&mut self, distance: f64) {
        self.first_reach = self.threshold.min(to_raw(self.queries.metric, distance));
        let first_round = self.tasks.iter().filter_map(|task| match task {
            Task::Segment(segment) => Some(Task::Farther(*segment)),
            _ => None,
        });
        let second_round = Vec::from_iter(first_round);
        let at = self.tasks.len() - second_round.len();
        self.tasks.splice(at..at, second_round);
    }

    /// Emits the next pairs, and returns `false` if none were left. `index` must be the index that
    /// started this search. Pairs that `limits` does not admit may be left out.
    pub fn advance(
        &mut self,
        index: &Index,
        limits: Option<&DistanceLimits>,
        mut emit: impl FnMut(Pair),
    ) -> bool {
        let mut pairs = 0;
        while pairs < MIN_STEP_PAIRS {
            if !self.sweep.points.is_empty() && !self.sweep.probes.is_empty() {
                pairs += self.measure_tile(index, limits, &mut emit);
                continue;
            }
            match self.tasks.pop() {
                None => return pairs > 0,
                Some(Task::Group([points, queries])) => {
                    let queries = self.order[queries].iter().map(|&query| query as usize);
                    self.sweep.start(points, queries);
                }
                Some(Task::Segment(segment)) => self.open_segment(index, segment, None),
                Some(Task::Farther(segment)) => {
                    let limits = limits.filter(|limits| limits.role == Role::Query);
                    let limit =
                        |&row: &u32| limits.map_or(f32::INFINITY, |limits| limits.of_row(row));
                    let limits = Vec::from_iter(self.rows.iter().map(limit));
                    self.open_segment(index, segment, Some(limits));
                }
                Some(Task::UnmeasuredPairs(mut product)) => {
                    pairs += product.advance([&index.classes, &self.classes], limits, &mut emit);
                    if product.sides.iter().all(|(_, rows)| !rows.is_empty()) {
                        self.tasks.push(Task::UnmeasuredPairs(product));
                    }
                }
            }
        }
        true
    }

    /// Starts to measure a segment. In the second round, `limits` has the limit of each query.
    fn open_segment(&mut self, index: &Index, segment: usize, limits: Option<Vec<f32>>) {
        let (Layout::Pruned(segments), Some(packed)) = (&index.layout, &self.packed) else {
            return;
        };
        let reaching = |limit: f64, own: Option<&[f32]>| {
            let (mut near, centre) = (
                Vec::new(),
                Probe {
                    query: segment,
                    limit,
                },
            );
            let mut note = |_: &mut Probe, hit: Hit| near.push(hit.row);
            packed.scan_within(
                self.queries.all(),
                own,
                &segments.centres,
                &mut [centre],
                &mut note,
            );
            near
        };
        let first_round = || reaching(segments.reach(segment, self.first_reach), None);
        let queries = match limits {
            None => first_round(),
            Some(mut limits) => {
                for limit in &mut limits {
                    let raw = self.threshold.min((*limit).into());
                    *limit = if raw > self.first_reach {
                        (segments.reach(segment, raw) as f32).next_up()
                    } else {
                        f32::NEG_INFINITY
                    };
                }
                (first_round().into_iter()).for_each(|query| limits[query] = f32::NEG_INFINITY);
                reaching(0.0, Some(&limits))
            }
        };
        self.sweep.start(segments.rows[segment].clone(), queries);
    }

    /// Returns the size of the tile.
    fn measure_tile(
        &mut self,
        index: &Index,
        limits: Option<&DistanceLimits>,
        emit: &mut impl FnMut(Pair),
    ) -> usize {
        let of = |role| limits.filter(|limits| limits.role == role);
        let (rows, threshold) = (index.classes.rows(Class::Measured), self.threshold);
        let sweep = &mut self.sweep;
        let mut tile_points = index.tile_points();
        if let Some(limits) = of(Role::Query) {
            tile_points = tile_points.min(sweep.points_done.max(FIRST_TILE_POINTS));
            if sweep.next_probe == 0 {
                let limit = |probe: &Probe| limits.of_row(self.rows[probe.query]);
                (sweep.probes).retain(|probe| limit(probe) > f32::NEG_INFINITY);
            }
        }
        let (points, probes) = sweep.next_tile(tile_points);
        let size = (points.len() * probes.len()).max(1);

        let rounded_up = (threshold as f32).next_up();
        let point_limits = of(Role::Indexed).map(|limits| {
            let limit = |&row: &u32| limits.of_row(row).min(rounded_up);
            Vec::from_iter(rows[points.clone()].iter().map(limit))
        });
        let is_settled = |limit: &f32| *limit == f32::NEG_INFINITY;
        if (point_limits.as_ref()).is_some_and(|limits| limits.iter().all(is_settled)) {
            return size;
        }
        for probe in probes.iter_mut() {
            probe.limit = match limits {
                None => threshold,
                Some(limits) if limits.role == Role::Indexed => 0.0,
                Some(limits) => threshold.min(limits.of_row(self.rows[probe.query]).into()),
            };
        }
        let mut pair = |probe: &mut Probe, hit: Hit| {
            emit(Pair {
                indexed: rows[hit.row],
                query: self.rows[probe.query],
                certain: hit.raw + hit.error <= threshold,
                lower: ((hit.raw - hit.error) as f32).next_down(),
                upper: ((hit.raw + hit.error) as f32).next_up(),
            })
        };
        let point_limits = point_limits.as_deref();
        (index.block()).scan_within(points, point_limits, &self.queries, probes, &mut pair);
        size
    }
}

impl Sweep {
    fn start(&mut self, points: Range<usize>, queries: impl IntoIterator<Item = usize>) {
        let probe = |query| Probe { query, limit: 0.0 };
        self.probes.clear();
        self.probes.extend(queries.into_iter().map(probe));
        (self.points, self.points_done, self.next_probe) = (points, 0, 0);
    }

    /// The next tile. All queries are measured against one range of points before the next range,
    /// so that those points stay in the CPU cache.
    fn next_tile(&mut self, most_points: usize) -> (Range<usize>, &mut [Probe]) {
        let points = self.points.start..self.points.end.min(self.points.start + most_points);
        let probes = self.next_probe..self.probes.len().min(self.next_probe + TILE_QUERIES);
        self.next_probe = probes.end;
        if probes.end == self.probes.len() {
            (self.next_probe, self.points.start) = (0, points.end);
            self.points_done += points.len();
        }
        (points, &mut self.probes[probes])
    }
}

impl UnmeasuredPairs {
    /// Emits some of the pairs of one row, and returns at least their number.
    fn advance(
        &mut self,
        classes: [&Classes; 2],
        limits: Option<&DistanceLimits>,
        emit: &mut impl FnMut(Pair),
    ) -> usize {
        // The side with the limits is the outer loop, so that one test skips all of a row's pairs.
        let outer = limits.map_or(Role::Query, |limits| limits.role) as usize;
        let rows = |side: usize| {
            let (class, range) = &self.sides[side];
            &classes[side].rows(*class)[range.clone()]
        };
        let (row, mut others) = (rows(outer)[0], &rows(1 - outer)[self.done..]);
        if limits.is_some_and(|limits| self.lower > limits.of_row(row)) {
            others = &[];
        }
        let (now, later) = others.split_at(others.len().min(TILE_POINTS));
        for &other in now {
            let mut rows = [other; 2];
            rows[outer] = row;
            emit(Pair {
                indexed: rows[0],
                query: rows[1],
                certain: false,
                lower: self.lower,
                upper: f32::INFINITY,
            });
        }
        self.done += now.len();
        if later.is_empty() {
            self.sides[outer].1.start += 1;
            self.done = 0;
        }
        now.len().max(1)
    }
}
