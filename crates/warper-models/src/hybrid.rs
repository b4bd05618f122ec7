//! A sample errs the same way whenever the same clause meets the same join. The hybrid learns
//! those errors, as one weight for each clause and join that it has seen, and moves an estimate
//! only as far as the estimate's own range allows.

use std::fmt;
use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use warper_core::{
    Estimate, Estimator, LearnError, Learner, Lesson, Query, Random, RelationSet, Source, Subplans,
    fingerprint,
};

/// Features are hashed into this many weights.
const WEIGHTS: usize = 1 << 16;
/// The largest correction, in standard deviations of the base's estimate.
const MAX_SIGMAS: f64 = 4.0;
/// How much of an error is taken to be chance, next to 1 for what the features explain.
const NOISE: f64 = 0.3;
/// Passes of coordinate descent.
const PASSES: usize = 12;

/// A learned correction on top of another estimator, such as a sketch.
#[derive(Clone)]
pub struct Hybrid {
    base: Arc<dyn Estimator>,
    /// Empty until something is learned.
    weights: Arc<[f32]>,
}

impl fmt::Debug for Hybrid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hybrid").finish_non_exhaustive()
    }
}

impl Hybrid {
    /// Starts as `base`'s own estimate.
    pub fn new(base: Arc<dyn Estimator>) -> Self {
        Self {
            base,
            weights: Arc::default(),
        }
    }

    /// The same correction on another base.
    pub fn on(&self, base: Arc<dyn Estimator>) -> Self {
        Self {
            base,
            weights: Arc::clone(&self.weights),
        }
    }

    /// The correction, as a safetensors file.
    pub fn to_safetensors(&self) -> Vec<u8> {
        let bytes: Vec<u8> = self.weights.iter().flat_map(|w| w.to_le_bytes()).collect();
        TensorView::new(Dtype::F32, vec![self.weights.len()], &bytes)
            .and_then(|tensor| safetensors::serialize([("weights", tensor)], None))
            .expect("the shape is that of the bytes")
    }

    /// Loads what [`Self::to_safetensors`] wrote.
    pub fn from_safetensors(base: Arc<dyn Estimator>, bytes: &[u8]) -> Result<Self, LearnError> {
        let tensor = SafeTensors::deserialize(bytes).and_then(|file| file.tensor("weights"));
        let tensor = tensor.map_err(|error| LearnError::Model(error.to_string()))?;
        let (Dtype::F32, [0 | WEIGHTS]) = (tensor.dtype(), tensor.shape()) else {
            return Err(LearnError::Model("the weights are of another model".into()));
        };
        let weights = tensor.data().as_chunks().0.iter();
        Ok(Self {
            base,
            weights: weights.map(|bytes| f32::from_le_bytes(*bytes)).collect(),
        })
    }
}

impl Estimator for Hybrid {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        self.subplans(query)(query.all())
    }

    fn subplans<'a>(&'a self, query: &'a Query) -> Subplans<'a> {
        let mut base = self.base.subplans(query);
        if self.weights.is_empty() {
            return base;
        }
        let features = features(query);
        Box::new(move |relations| {
            let estimate = base(relations)?;
            let active = features.iter().filter(|f| relations.covers(f.0));
            let (sum, count) = active.fold((0.0, 0.0), |(s, n), f| {
                (s + f64::from(self.weights[f.1]), n + 1.0)
            });
            if sum == 0.0 {
                return Some(estimate);
            }
            let sigmas = (sum / f64::sqrt(count)).clamp(-MAX_SIGMAS, MAX_SIGMAS);
            let rows = estimate.rows * (sigmas * estimate.sigma()).exp();
            Some(Estimate::log_normal(rows, estimate.sigma(), Source::Model))
        })
    }
}

impl Learner for Hybrid {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let examples = lesson.examples.iter().chain(lesson.history);
        let cases = examples.filter_map(|example| {
            let base = self.base.estimate(&example.query)?;
            let sigmas = (example.rows.max(1.0) / base.rows.max(1.0)).ln() / base.sigma();
            let slots: Vec<_> = features(&example.query).into_iter().map(|f| f.1).collect();
            (sigmas.is_finite() && !slots.is_empty())
                .then(|| (slots, sigmas.clamp(-MAX_SIGMAS, MAX_SIGMAS), 0.0))
        });
        let mut cases: Vec<_> = cases.collect();
        let mut weights = vec![0.0f32; WEIGHTS];
        let mut random = Random::seed_from_u64(lesson.seed);
        for _ in 0..PASSES {
            cases.shuffle(&mut random);
            for (slots, target, dual) in &mut cases {
                let scale = (slots.len() as f64).sqrt().recip();
                let predicted = scale * slots.iter().map(|&s| f64::from(weights[s])).sum::<f64>();
                let step = (*target - predicted - NOISE * *dual) / (1.0 + NOISE);
                *dual += step;
                slots
                    .iter()
                    .for_each(|&s| weights[s] += (step * scale) as f32);
            }
        }
        self.weights = weights.into();
        Ok(())
    }
}

fn features(query: &Query) -> Vec<(RelationSet, usize)> {
    let mut features = Vec::new();
    for (at, relation) in query.relations.iter().enumerate() {
        for filter in &relation.filters {
            let clause = fingerprint(&(&relation.table, filter));
            features.push((RelationSet::of(at), clause as usize % WEIGHTS));
        }
    }
    features
}
