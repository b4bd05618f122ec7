use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use warper_core::{Annotator, Example, Generator, LearnError, Learner, Lesson, Query, Random};

use super::profile::{KNOTS, QueryDistances};
use super::{VectorModel, VectorSketch};
use crate::Points;
use crate::distance::from_raw;
use crate::points::Data;

/// The most searches that a model is first trained on. More gain little on the benchmark.
const PRACTICE_SEARCHES: usize = 6000;

/// The fraction of those searches that reach beyond most of the near rows. Arbitrary.
const WIDE_SHARE: f64 = 0.2;

/// Items compared to count those searches: about a second's work.
const PRACTICE_WORK: f64 = 4e10;

/// A model needs this many searches to learn anything, and may take this much work to count them.
const MIN_PRACTICE_SEARCHES: usize = 200;
const MAX_PRACTICE_WORK: f64 = 8.0 * PRACTICE_WORK;

/// How far a generated threshold strays from one that arrived, as a factor. Arbitrary.
const THRESHOLD_JITTER: f64 = 1.05;

impl VectorModel {
    /// Whether [`Self::practise`] takes no more than some seconds. An untrained model is usable.
    pub fn can_practise(&self) -> bool {
        MIN_PRACTICE_SEARCHES as f64 * self.work_per_search() <= MAX_PRACTICE_WORK
    }

    fn work_per_search(&self) -> f64 {
        let sketch = self.sketch();
        sketch.sampled.table_rows * sketch.segments.centres.pair_work()
    }

    /// Trains on searches around the column's own points, before any query has arrived. Returns
    /// them with their counts: those that it trained on, and those that it was judged on.
    pub fn practise(
        &mut self,
        annotator: &dyn Annotator,
        seed: u64,
    ) -> Result<(Vec<Example>, Vec<Example>), LearnError> {
        let (sketch, mut random) = (Arc::clone(self.sketch()), Random::seed_from_u64(seed));
        let count = (PRACTICE_WORK / self.work_per_search()) as usize;
        let search = |_| {
            let point = sketch.points([random.random_range(0..sketch.len())]);
            let profile = QueryDistances::new(&sketch, &point, 0);
            let mut distances = profile.near().to_vec();
            // Most searches keep a log-uniform number of rows, as real ones do. The others reach
            // further, as joins do.
            let raw = if random.random_bool(WIDE_SHARE) {
                let knots = profile.knots().raw;
                knots[KNOTS / 2] + random.random::<f32>() * (knots[KNOTS - 1] - knots[KNOTS / 2])
            } else {
                let rank = (distances.len() as f64).powf(random.random()) as usize;
                let rank = rank.min(distances.len() - 1);
                let (nearer, &mut next, _) = distances.select_nth_unstable_by(rank, f32::total_cmp);
                // Stopping short of `next` leaves out a tie that could hold most of the column.
                let nearer = nearer.iter().copied().filter(|&distance| distance < next);
                let last = nearer.reduce(f32::max).unwrap_or(next);
                last + random.random::<f32>() * (next - last)
            };
            sketch
                .of
                .search(point.get(0), from_raw(sketch.of.metric, raw.into()))
        };
        let queries: Vec<_> = (0..count.clamp(MIN_PRACTICE_SEARCHES, PRACTICE_SEARCHES))
            .map(search)
            .collect();
        let counted = annotator.count(&queries).into_iter().zip(queries);
        let examples: Vec<_> = counted
            .filter_map(|(rows, query)| Some(Example { query, rows: rows? }))
            .collect();
        let (validation, training) = examples.split_at(examples.len() / 8);
        self.update(&Lesson {
            examples: training,
            history: &[],
            validation,
            steps: 3000,
            learning_rate: 4e-3,
            seed,
        })?;
        Ok((training.to_vec(), validation.to_vec()))
    }
}

/// Makes searches like those that arrived: from points near theirs, with thresholds like theirs.
#[derive(Clone, Debug)]
pub struct NearbySearches(pub Arc<VectorSketch>);

impl NearbySearches {
    fn one(&self, arrivals: &[&Query], random: &mut Random) -> Option<Query> {
        let sketch = &self.0;
        let mut arrival = || sketch.of.as_search(arrivals.choose(random)?);
        let (seed, other) = (arrival()?, arrival()?);
        let mut points = sketch.points([]);
        if !points.push(&seed.point) {
            return None;
        }

        // Move the point by the difference of two near rows. That step has the data's own size and
        // shape, so a point that was far from the data stays about as far. Points that are not
        // vectors are replaced by a near row.
        let profile = QueryDistances::new(sketch, &points, 0);
        let near: Vec<_> = profile.near_rows().collect();
        let nearest = near
            .iter()
            .zip(profile.near())
            .min_by(|a, b| a.1.total_cmp(b.1))?
            .0;
        let rows = sketch.points([*nearest, *near.choose(random)?]);
        let point = match (&points.data, &rows.data) {
            (Data::Dense(seed), Data::Dense(rows)) => {
                let steps = rows
                    .row(1)
                    .iter()
                    .zip(rows.row(0))
                    .map(|(to, from)| to - from);
                let mut moved = Points::new(points.metric, points.width);
                moved.push_unchecked(
                    seed.row(0)
                        .iter()
                        .zip(steps)
                        .map(|(item, step)| item + step),
                );
                moved.get(0)
            }
            _ => rows.get(1),
        };
        let threshold = if random.random() {
            seed.threshold
        } else {
            other.threshold
        };
        let jitter = THRESHOLD_JITTER.powf(random.random_range(-1.0..1.0));
        Some(sketch.of.search(point, threshold * jitter))
    }
}

impl Generator for NearbySearches {
    fn generate(&self, arrivals: &[&Query], count: usize, random: &mut Random) -> Vec<Query> {
        (0..count)
            .filter_map(|_| self.one(arrivals, random))
            .collect()
    }
}
