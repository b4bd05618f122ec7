//! A learned correction of a sketch's estimates.
//!
//! A sample makes the same error whenever the same filter (clause) meets the same join. The hybrid
//! model learns those errors, as one weight for each clause and join that it has seen, and moves an
//! estimate only as far as the estimate's own range allows.

use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use warper_core::{
    ColumnRef, Estimate, Estimator, Filter, LearnError, Learner, Lesson, Query, Random, Relation,
    RelationSet, Source, Subplans, Value, fingerprint,
};

/// Features are hashed into this many weights.
const WEIGHTS: usize = 1 << 16;
/// The largest correction, in standard deviations of the base's estimate.
const MAX_SIGMAS: f64 = 4.0;
/// The base's standard deviation is capped at this, so that no correction exceeds a factor of 400.
const MAX_SIGMA: f64 = 1.5;
/// The ridge penalty: how much of an error is attributed to chance, relative to 1 for the features.
const NOISE: f64 = 2.0;
/// Passes of coordinate descent; the fit changes little after this many.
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
        let sums = sum_by_relations(&features(query), &self.weights);
        Box::new(move |relations| {
            let estimate = base(relations)?;
            let active = sums.iter().filter(|(needs, ..)| relations.covers(*needs));
            let (sum, count) = active.fold((0.0, 0), |(sum, count), more| {
                (sum + more.1, count + more.2)
            });
            if sum == 0.0 || estimate.sigma() == 0.0 {
                return Some(estimate);
            }
            let sigmas = (sum / (count as f64).sqrt()).clamp(-MAX_SIGMAS, MAX_SIGMAS);
            let rows = estimate.rows * (sigmas * estimate.sigma().min(MAX_SIGMA)).exp();
            Some(Estimate::log_normal(rows, estimate.sigma(), Source::Model))
        })
    }
}

impl Learner for Hybrid {
    /// Fits the weights from scratch, by ridge regression in its dual form.
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let examples = lesson.examples.iter().chain(lesson.history);
        let cases = examples.filter_map(|example| {
            let base = self.base.estimate(&example.query)?;
            let sigmas =
                (example.rows.max(1.0) / base.rows.max(1.0)).ln() / base.sigma().min(MAX_SIGMA);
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

/// The features of `query`. Each is the set of relations that a sub-plan must contain to have the
/// feature, and the index of its weight.
fn features(query: &Query) -> Vec<(RelationSet, usize)> {
    let mut features = Vec::new();
    let mut add = |relations, name: u64| features.push((relations, name as usize % WEIGHTS));
    let clauses: Vec<_> = query.relations.iter().map(clause_names).collect();
    for (relation, clauses) in clauses.iter().enumerate() {
        clauses
            .iter()
            .for_each(|&clause| add(RelationSet::of(relation), clause));
    }
    let key = |c: &ColumnRef| fingerprint(&(&query.relations[c.relation].table, c.column));
    for class in &query.classes {
        for own in class {
            for other in class.iter().filter(|other| other.relation != own.relation) {
                let pair = RelationSet::of(own.relation) | RelationSet::of(other.relation);
                let join = fingerprint(&(key(own), key(other)));
                add(pair, join);
                for clause in &clauses[own.relation] {
                    add(pair, fingerprint(&(key(own), clause)));
                    add(pair, fingerprint(&(join, clause)));
                }
            }
        }
    }
    features
}

/// Three hashes for each filter: of its columns, of the rough size of its bounds, and of the whole
/// filter. So what is learned about one literal carries over to others.
fn clause_names(relation: &Relation) -> Vec<u64> {
    let magnitude = |bound: &Bound<Value>| match bound {
        Bound::Included(value) | Bound::Excluded(value) => value
            .as_f64()
            .map(|v| v.abs().ln_1p().copysign(v).round() as i64),
        Bound::Unbounded => None,
    };
    let names = relation.filters.iter().flat_map(|filter| {
        let columns = fingerprint(&(&relation.table, filter.columns()));
        let bounds = match filter {
            Filter::Range { low, high, .. } => [low, high].map(magnitude),
            _ => [None, None],
        };
        [
            columns,
            fingerprint(&(columns, bounds)),
            fingerprint(&(columns, filter)),
        ]
    });
    names.collect()
}

/// For each group of features that need the same relations, the sum of their weights and their
/// number.
fn sum_by_relations(
    features: &[(RelationSet, usize)],
    weights: &[f32],
) -> Vec<(RelationSet, f64, usize)> {
    let groups = features.chunk_by(|a, b| a.0 == b.0);
    let sums = groups.map(|group| {
        let sum = group
            .iter()
            .map(|(_, slot)| f64::from(weights[*slot]))
            .sum();
        (group[0].0, sum, group.len())
    });
    sums.collect()
}

#[cfg(test)]
mod tests {
    use warper_core::Example;

    use super::*;

    /// Always says 1,000 rows, give or take the factor of its `sigma`.
    struct Constant(f64);

    impl Estimator for Constant {
        fn estimate(&self, _: &Query) -> Option<Estimate> {
            Some(Estimate::log_normal(1000.0, self.0, Source::Sketch))
        }
    }

    fn query(column: usize, high: i128) -> Query {
        Query::single(
            "t".into(),
            vec![Filter::between(column, Value::Int(0), Value::Int(high))],
        )
    }

    fn taught(sigma: f64) -> Hybrid {
        let examples = (100..140).map(|high| Example {
            query: query(0, high),
            rows: 4000.0,
        });
        let mut model = Hybrid::new(Arc::new(Constant(sigma)));
        let lesson = Lesson {
            examples: &examples.collect::<Vec<_>>(),
            history: &[],
            validation: &[],
            steps: 300,
            learning_rate: 0.0,
            seed: 0,
        };
        model.update(&lesson).unwrap();
        model
    }

    #[test]
    fn corrects_similar_clauses_and_leaves_others_alone() {
        let model = taught(1.0);
        assert!((3000.0..4500.0).contains(&model.estimate(&query(0, 145)).unwrap().rows));
        assert_eq!(
            model.estimate(&query(1, 145)),
            Constant(1.0).estimate(&query(1, 145))
        );
    }

    #[test]
    fn moves_only_as_far_as_the_base_is_unsure() {
        assert!(taught(0.01).estimate(&query(0, 120)).unwrap().rows < 1050.0);
    }

    #[test]
    fn survives_a_round_trip_through_safetensors() {
        let model = taught(1.0);
        let loaded = Hybrid::from_safetensors(Arc::new(Constant(1.0)), &model.to_safetensors());
        assert_eq!(
            loaded.unwrap().estimate(&query(0, 7)),
            model.estimate(&query(0, 7))
        );
    }
}
