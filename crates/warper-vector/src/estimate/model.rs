use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use warper_core::{
    Adam, Estimate, Estimator, Example, LearnError, Learner, Lesson, Metric, Network, Point, Query,
    Random, Source,
};

use super::VectorSketch;
use super::profile::{FEATURES, KNOTS, Knots, QueryDistances};
use crate::Points;
use crate::distance::{from_raw, to_raw};
use crate::segments::spaced;

/// The network's layers. It runs in about a microsecond.
pub(super) const LAYERS: [usize; 4] = [FEATURES, 64, 32, KNOTS];

/// Examples in a gradient step, and validations in an update. Arbitrary.
const BATCH: usize = 64;
const VALIDATIONS: usize = 8;

/// How many standard deviations of the samples' own noise the network may move an estimate.
const MAX_DEVIATIONS: f64 = 3.0;

/// How many points `distance_holding` samples, and its bisection steps for each. Together they take
/// about a millisecond.
const REVERSED_POINTS: usize = 16;
const BISECTIONS: usize = 24;

/// The default estimator of searches in one column.
///
/// It counts the matches in the segments nearest to the query. Before any training it scales up a
/// sample for the rest. Once trained, a network predicts the rest at some fixed distances, from
/// inputs that do not depend on the threshold, so the estimate never falls as the threshold grows.
#[derive(Clone, Debug)]
pub struct VectorModel {
    sketch: Arc<VectorSketch>,
    /// The trained network, with the standard deviation of its errors in the log count.
    pub(super) network: Option<(Network, f64)>,
}

/// An example as the network sees it.
struct TrainingCase {
    knots: Knots,
    raw: f32,
    near_hits: f32,
    log_rows: f32,
}

impl VectorModel {
    /// A model that has learned nothing.
    pub fn new(sketch: Arc<VectorSketch>) -> Self {
        Self {
            sketch,
            network: None,
        }
    }

    /// What this model has learned, on another sketch of its column.
    pub fn on(&self, sketch: Arc<VectorSketch>) -> Self {
        Self {
            sketch,
            network: self.network.clone(),
        }
    }

    /// Whether it has learned anything.
    pub fn is_trained(&self) -> bool {
        self.network.is_some()
    }

    /// Its sketch.
    pub fn sketch(&self) -> &Arc<VectorSketch> {
        &self.sketch
    }

    /// Estimates the rows within `threshold` of `point`. `None` if the point does not fit the column.
    pub fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        Some(self.rows(&self.profile(point)?, self.raw(threshold)).rows)
    }

    /// The memory that the model and its sketch hold.
    pub fn bytes(&self) -> usize {
        let weights = LAYERS.windows(2).map(|layer| (layer[0] + 1) * layer[1]);
        self.sketch.bytes() + size_of::<f32>() * weights.sum::<usize>()
    }

    /// The estimator in reverse: the distance within which most of the column's points have a
    /// `share` of the column's rows as neighbours, not counting themselves.
    pub fn distance_holding(&self, share: f64) -> f64 {
        let rows = 1.0 + share * self.sketch.sampled.table_rows;
        let points = self
            .sketch
            .points(spaced(self.sketch.len(), REVERSED_POINTS));
        let reach = |point| {
            let profile = QueryDistances::new(&self.sketch, &points, point);
            let (mut low, mut high) = (0.0, profile.farthest());
            for _ in 0..BISECTIONS {
                let middle = f32::midpoint(low, high);
                if self.rows(&profile, middle).rows < rows {
                    low = middle
                } else {
                    high = middle
                }
            }
            high
        };
        let mut reaches = Vec::from_iter(points.all().map(reach));
        reaches.sort_by(f32::total_cmp);
        from_raw(self.sketch.of.metric, reaches[reaches.len() * 3 / 4].into())
    }

    pub(super) fn profile(&self, point: &Point) -> Option<QueryDistances<'_>> {
        let mut query = Points::new(self.sketch.of.metric, self.sketch.segments.centres.width());
        query
            .push(point)
            .then(|| QueryDistances::new(&self.sketch, &query, 0))
    }

    pub(super) fn raw(&self, threshold: f64) -> f32 {
        match self.sketch.of.metric {
            Metric::Edit | Metric::Hamming => threshold.floor() as f32,
            metric => to_raw(metric, threshold) as f32,
        }
        .min(f32::MAX)
    }

    pub(super) fn rows(&self, profile: &QueryDistances, raw: f32) -> Estimate {
        let [near, far] = profile.hits(raw);
        // The matches outside the sample, if the near and far hits are each raised by `deviations`
        // standard deviations.
        let unseen = |deviations: f64| {
            let bound = |hits: f64| (hits.sqrt() + deviations / 2.0).max(0.0).powi(2);
            (self.sketch.sampled.weight - 1.0) * bound(near) + profile.far_weight * bound(far)
        };
        let total = |unseen: f64| (near + unseen).min(self.sketch.sampled.table_rows);
        let Some((network, sigma)) = &self.network else {
            let [low, rows, high] = [-2.0, 0.0, 2.0].map(|deviations| total(unseen(deviations)));
            return Estimate {
                rows,
                low,
                high,
                source: Source::Sketch,
            };
        };
        let knots = profile.knots();
        let outputs = network.infer(&knots.features);
        let terms = blend(&knots, &outputs, raw)
            .map(|(k, weight)| weight * (outputs[k] + knots.log_near[k]));
        let mut learned = f64::from(terms[0] + terms[1]).exp();
        if raw > knots.raw[KNOTS - 1] {
            learned = learned.max(unseen(0.0));
        }
        let rows = total(
            learned
                .max(unseen(-MAX_DEVIATIONS))
                .min(unseen(MAX_DEVIATIONS)),
        );
        let estimate = Estimate::log_normal(rows, *sigma, Source::Model);
        Estimate {
            low: estimate.low.max(near),
            high: total(estimate.high - near),
            ..estimate
        }
    }

    fn case(&self, example: &Example) -> Option<TrainingCase> {
        let search = self.sketch.of.as_search(&example.query)?;
        let (profile, raw) = (self.profile(&search.point)?, self.raw(search.threshold));
        let knots = profile.knots();
        // Beyond the last knot the samples have enough matches, and the network is not trained.
        (raw <= knots.raw[KNOTS - 1]).then(|| TrainingCase {
            knots,
            raw,
            near_hits: profile.hits(raw)[0] as f32,
            log_rows: example.rows.max(1.0).ln() as f32,
        })
    }
}

/// The two knots to interpolate between at `raw`, with their weights. Each is replaced by the knot
/// with the highest prediction up to it, which makes the result monotone whatever the network says.
fn blend(knots: &Knots, outputs: &[f32], raw: f32) -> [(usize, f32); 2] {
    let above = knots
        .raw
        .partition_point(|&knot| knot < raw)
        .clamp(1, KNOTS - 1);
    let (from, to) = (knots.raw[above - 1], knots.raw[above]);
    let weight = ((raw - from) / (to - from)).clamp(0.0, 1.0);
    let value = |knot: &usize| outputs[*knot] + knots.log_near[*knot];
    let highest = |last: usize| {
        (0..=last)
            .max_by(|a, b| value(a).total_cmp(&value(b)))
            .unwrap_or(0)
    };
    [(highest(above - 1), 1.0 - weight), (highest(above), weight)]
}

impl TrainingCase {
    /// The error in the log count, and its derivatives with respect to the two outputs that decide
    /// it.
    fn error(&self, outputs: &[f32]) -> (f32, [(usize, f32); 2]) {
        let blend = blend(&self.knots, outputs, self.raw);
        let terms = blend.map(|(k, weight)| weight * (outputs[k] + self.knots.log_near[k]));
        let unseen = (terms[0] + terms[1]).exp();
        // The small term keeps the logarithm finite where nothing matches.
        let rows = unseen + (self.near_hits + 1e-3);
        let slopes = blend.map(|(knot, weight)| (knot, weight * unseen / rows));
        (rows.ln() - self.log_rows, slopes)
    }
}

fn features(cases: &[&TrainingCase]) -> Vec<f32> {
    cases.iter().flat_map(|case| case.knots.features).collect()
}

/// The mean loss, and the root of the mean squared error.
///
/// The loss is the absolute error, which serves the median, plus the squared, which serves the tail.
fn loss_and_spread(cases: &[&TrainingCase], outputs: &[f32]) -> (f32, f32) {
    let errors = cases.iter().zip(outputs.chunks(KNOTS));
    let errors = Vec::from_iter(errors.map(|(case, outputs)| case.error(outputs).0));
    let mean = |of: fn(&f32) -> f32| errors.iter().map(of).sum::<f32>() / errors.len() as f32;
    let squared = mean(|error| error * error);
    (mean(|error| error.abs()) + squared, squared.sqrt())
}

/// The gradient of the mean loss with respect to the outputs.
fn loss_gradient(cases: &[&TrainingCase], outputs: &[f32]) -> Vec<f32> {
    let mut gradient = vec![0.0; outputs.len()];
    let rows = outputs.chunks(KNOTS).zip(gradient.chunks_mut(KNOTS));
    for (case, (outputs, gradient)) in cases.iter().zip(rows) {
        let (error, slopes) = case.error(outputs);
        let by_error = (error.signum() + 2.0 * error) / cases.len() as f32;
        for (knot, slope) in slopes {
            gradient[knot] += by_error * slope;
        }
    }
    gradient
}

impl Estimator for VectorModel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let search = self.sketch.of.as_search(query)?;
        Some(self.rows(&self.profile(&search.point)?, self.raw(search.threshold)))
    }
}

impl Learner for VectorModel {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let cases =
            |examples: &[Example]| Vec::from_iter(examples.iter().filter_map(|e| self.case(e)));
        // Earlier examples keep the network accurate at the knots that the present workload does
        // not reach.
        let history = &lesson.history[..lesson.history.len().min(lesson.examples.len() / 4)];
        let (mut training, validation) = (cases(lesson.examples), cases(lesson.validation));
        training.extend(cases(history));
        if training.is_empty() {
            return Ok(());
        }
        let judges = Vec::from_iter(if validation.is_empty() {
            &training
        } else {
            &validation
        });
        let judged_features = features(&judges);
        let judge = |network: Network| {
            let (loss, sigma) = loss_and_spread(&judges, &network.infer(&judged_features));
            (loss, (network, f64::from(sigma)))
        };

        let mut random = Random::seed_from_u64(lesson.seed);
        let start = match &self.network {
            Some((network, _)) => network.clone(),
            None => Network::new(&LAYERS, &mut random).starting_at(-1.0),
        };
        let mut trainer = Adam::new(&start);
        let mut best = judge(start);
        for step in 1..=lesson.steps {
            let batch: Vec<_> = (0..BATCH)
                .filter_map(|_| training.choose(&mut random))
                .collect();
            let by_output = |outputs: &[f32]| loss_gradient(&batch, outputs);
            let gradient = trainer.latest().gradient(&features(&batch), by_output);
            // Adam's first steps are full-sized whatever the gradient, and would undo a good model.
            trainer.step(
                &gradient,
                lesson.learning_rate * (step as f32 / 16.0).min(1.0),
            );
            if step.is_multiple_of(lesson.steps.div_ceil(VALIDATIONS)) || step == lesson.steps {
                let latest = judge(trainer.averaged());
                best = if latest.0 < best.0 { latest } else { best };
            }
        }
        self.network = Some(best.1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_is_the_slope_of_the_loss() {
        let case = |raw, log_rows| TrainingCase {
            knots: Knots {
                raw: std::array::from_fn(|knot| knot as f32),
                log_near: std::array::from_fn(|knot| 0.3 * knot as f32),
                features: [0.0; FEATURES],
            },
            raw,
            near_hits: 2.0,
            log_rows,
        };
        let cases = [&case(1.25, 4.0), &case(2.5, 0.0)];
        let outputs = Vec::from_iter((0..2 * KNOTS).map(|at| 0.05 * (at as f32).sin()));
        let gradient = loss_gradient(&cases, &outputs);
        assert_eq!(gradient.iter().filter(|slope| **slope != 0.0).count(), 4);
        for (at, slope) in gradient.into_iter().enumerate() {
            let loss = |by: f32| {
                let mut moved = outputs.clone();
                moved[at] += by;
                loss_and_spread(&cases, &moved).0
            };
            assert!(((loss(0.01) - loss(-0.01)) / 0.02 - slope).abs() < 1e-3);
        }
    }
}
