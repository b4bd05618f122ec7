use std::sync::Arc;

use rand::SeedableRng;
use warper_core::{
    Estimate, Estimator, Featurizer, LearnError, Learner, Lesson, Network, Query, Random,
};

use super::training::{estimate, regress, target};
use crate::trainer::learn_error;
use crate::weights::{from_safetensors, to_safetensors};

/// Two hidden layers of this width come to about the paper's 64 KB.
const HIDDEN: usize = 96;

/// LM-mlp (Dutt et al., VLDB 2019): a small network from a query's bounds to its log count.
#[derive(Clone)]
pub struct LmMlp {
    featurizer: Arc<dyn Featurizer>,
    network: Network,
}

impl LmMlp {
    /// An untrained model.
    pub fn new(featurizer: Arc<dyn Featurizer>, seed: u64) -> Self {
        let sizes = [featurizer.width(), HIDDEN, HIDDEN, 1];
        Self {
            network: Network::new(&sizes, &mut Random::seed_from_u64(seed)),
            featurizer,
        }
    }

    /// The weights, as a safetensors file.
    pub fn to_safetensors(&self) -> Result<Vec<u8>, LearnError> {
        to_safetensors([("mlp", &self.network)])
    }

    /// Loads the weights that a model with the same featurizer saved.
    pub fn with_safetensors(mut self, bytes: &[u8]) -> Result<Self, LearnError> {
        from_safetensors(bytes, [("mlp", &mut self.network)])?;
        Ok(self)
    }
}

impl Estimator for LmMlp {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        estimate(self.network.infer(&self.featurizer.features(query))[0])
    }
}

impl Learner for LmMlp {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        regress(&mut self.network, lesson, |example| {
            Some((
                self.featurizer.features(&example.query),
                target(example.rows),
            ))
        })
        .map_err(learn_error)
    }
}
