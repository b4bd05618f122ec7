use std::sync::Arc;

use candle_core::{Device, Tensor};
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use warper_core::{
    Estimate, Estimator, Example, LearnError, Learner, Lesson, Metric, Network, Point, Query,
    Random, Source, Trainer,
};

use super::VectorSketch;
use super::profile::{FEATURES, KNOTS, Knots, Profile};
use crate::distance::to_raw;
use crate::{Points, SearchEstimator};

/// The network's layers. It runs in about a microsecond.
const LAYERS: [usize; 4] = [FEATURES, 64, 32, KNOTS];

/// Examples in a gradient step, and validations in an update. Arbitrary.
const BATCH: usize = 64;
const VALIDATIONS: usize = 8;

/// How many standard deviations of the samples' own noise the network may move an estimate.
const LEEWAY: f64 = 3.0;

/// The default estimator of searches in one column.
///
/// It counts the matches in the segments nearest to the query. Before any training it scales up
/// a sample for the rest. Once trained, a network predicts the rest at some fixed distances, from
/// inputs that do not depend on the threshold, so the estimate never falls as that grows.
#[derive(Clone, Debug)]
pub struct VectorModel {
    sketch: Arc<VectorSketch>,
    /// With the standard deviation of its errors in the logarithm.
    network: Option<(Network, f64)>,
}

/// An example as the network sees it.
struct Case {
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

    /// Its sketch.
    pub fn sketch(&self) -> &Arc<VectorSketch> {
        &self.sketch
    }

    pub(super) fn profile(&self, point: &Point) -> Option<Profile<'_>> {
        let mut query = Points::new(self.sketch.of.metric, self.sketch.segments.centres.width());
        query
            .push(point)
            .then(|| Profile::new(&self.sketch, &query, 0))
    }

    pub(super) fn raw(&self, threshold: f64) -> f32 {
        match self.sketch.of.metric {
            Metric::Edit | Metric::Hamming => threshold.floor() as f32,
            metric => to_raw(metric, threshold) as f32,
        }
        .min(f32::MAX)
    }

    pub(super) fn rows(&self, profile: &Profile, raw: f32) -> Estimate {
        let [near, far] = profile.hits(raw);
        // The matches that were not seen, if both counts are `deviations` above what they were.
        let unseen = |deviations: f64| {
            let bound = |hits: f64| (hits.sqrt() + deviations / 2.0).max(0.0).powi(2);
            (self.sketch.weight - 1.0) * bound(near) + profile.far_weight * bound(far)
        };
        let total = |unseen: f64| (near + unseen).min(self.sketch.table_rows);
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
        let rows = total(learned.max(unseen(-LEEWAY)).min(unseen(LEEWAY)));
        let estimate = Estimate::log_normal(rows, *sigma, Source::Model);
        Estimate {
            low: estimate.low.max(near),
            high: total(estimate.high - near),
            ..estimate
        }
    }

    fn case(&self, example: &Example) -> Option<Case> {
        let search = self.sketch.of.as_search(&example.query)?;
        let (profile, raw) = (self.profile(&search.point)?, self.raw(search.threshold));
        let knots = profile.knots();
        // Past the last knot, the samples have matches enough to answer.
        (raw <= knots.raw[KNOTS - 1]).then(|| Case {
            knots,
            raw,
            near_hits: profile.hits(raw)[0] as f32,
            log_rows: example.rows.max(1.0).ln() as f32,
        })
    }
}

/// The two knots to interpolate between at `raw`, with their weights. Each is the highest so
/// far, which makes the result monotone whatever the network says.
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

/// The error in the logarithm of each case's count.
fn errors(trainer: &Trainer, cases: &[&Case]) -> candle_core::Result<Tensor> {
    let matrix = |values: Vec<f32>| Tensor::from_vec(values, (cases.len(), ()), &Device::Cpu);
    let column = |of: fn(&Case) -> f32| matrix(cases.iter().map(|case| of(case)).collect());
    let outputs = trainer.forward(&matrix(
        cases.iter().flat_map(|c| c.knots.features).collect(),
    )?)?;
    let (mut weights, mut bases) = (vec![0.0; cases.len() * KNOTS], vec![0.0; cases.len()]);
    for (row, (case, outputs)) in cases.iter().zip(outputs.to_vec2::<f32>()?).enumerate() {
        for (knot, weight) in blend(&case.knots, &outputs, case.raw) {
            weights[row * KNOTS + knot] += weight;
            bases[row] += weight * case.knots.log_near[knot];
        }
    }
    let unseen = ((outputs * matrix(weights)?)?.sum_keepdim(1)? + matrix(bases)?)?.exp()?;
    // The small term keeps the logarithm finite where nothing matches.
    (unseen + column(|case| case.near_hits + 1e-3)?)?.log()? - column(|case| case.log_rows)?
}

/// The absolute error serves the median, and the squared error the tail.
fn loss(errors: &Tensor) -> candle_core::Result<Tensor> {
    (errors.abs()? + errors.sqr()?)?.mean_all()
}

impl Estimator for VectorModel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let search = self.sketch.of.as_search(query)?;
        Some(self.rows(&self.profile(&search.point)?, self.raw(search.threshold)))
    }
}

impl SearchEstimator for VectorModel {
    fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        Some(self.rows(&self.profile(point)?, self.raw(threshold)).rows)
    }

    fn bytes(&self) -> usize {
        let weights = LAYERS.windows(2).map(|layer| (layer[0] + 1) * layer[1]);
        self.sketch.bytes() + size_of::<f32>() * weights.sum::<usize>()
    }
}

impl Learner for VectorModel {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let cases =
            |examples: &[Example]| Vec::from_iter(examples.iter().filter_map(|e| self.case(e)));
        // Earlier examples keep the knots right that the present workload does not reach.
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
        let judge = |network: Network| -> Result<_, LearnError> {
            let errors = errors(&Trainer::new(&network)?, &judges)?;
            let sigma = errors.sqr()?.mean_all()?.sqrt()?.to_scalar::<f32>()?;
            Ok((
                loss(&errors)?.to_scalar::<f32>()?,
                (network, f64::from(sigma)),
            ))
        };

        let mut random = Random::seed_from_u64(lesson.seed);
        let start = match &self.network {
            Some((network, _)) => network.clone(),
            None => Network::new(&LAYERS, &mut random).starting_at(-1.0),
        };
        let mut trainer = Trainer::new(&start)?;
        let mut best = judge(start)?;
        for step in 1..=lesson.steps {
            let batch: Vec<_> = (0..BATCH)
                .filter_map(|_| training.choose(&mut random))
                .collect();
            let gradients = loss(&errors(&trainer, &batch)?)?.backward()?;
            // Adam's first steps are full-sized whatever the gradient, and would undo a good model.
            trainer.step(
                &gradients,
                lesson.learning_rate * (step as f32 / 16.0).min(1.0),
            )?;
            if step.is_multiple_of(lesson.steps.div_ceil(VALIDATIONS)) || step == lesson.steps {
                let latest = judge(trainer.averaged())?;
                best = if latest.0 < best.0 { latest } else { best };
            }
        }
        self.network = Some(best.1);
        Ok(())
    }
}
