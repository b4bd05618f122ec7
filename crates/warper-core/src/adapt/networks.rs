//! What the adaptation loop asks of the paper's GAN. The GAN itself is in the crate `warper-paper`,
//! so that this crate needs no tensor library.

use serde::{Deserialize, Serialize};

use crate::{LearnError, Random};

/// The encoder, generator and discriminator, as the generate and pick stages use them.
///
/// A row is a query's features and then its log count.
pub trait Networks: Send + Sync {
    /// The paper's `update_AutoEncoder`.
    fn update_auto_encoder(
        &mut self,
        rows: &[Vec<f32>],
        random: &mut Random,
    ) -> Result<(), LearnError>;

    /// The paper's `update_MultiTask`. `new` is not empty.
    fn update_multi_task(
        &mut self,
        new: &[Vec<f32>],
        train: &[Vec<f32>],
        random: &mut Random,
    ) -> Result<(), LearnError>;

    /// The features of `count` new queries, each with the position in `new` of its seed.
    fn generate(
        &self,
        new: &[Vec<f32>],
        count: usize,
        random: &mut Random,
    ) -> Vec<(usize, Vec<f32>)>;

    /// Each row's embedding by the encoder.
    fn embed(&self, rows: &[Vec<f32>]) -> Vec<Vec<f32>>;

    /// Each row's probability of being a new query, a training one and a generated one.
    fn discriminate(&self, rows: &[Vec<f32>]) -> Vec<Vec<f32>>;
}

/// A function that builds [`Networks`] and pre-trains them on at least one row.
#[derive(Clone, Copy, Debug)]
pub struct NetworkFactory(pub Pretrain);

type Pretrain = fn(&[Vec<f32>], GanOptions, &mut Random) -> Result<Box<dyn Networks>, LearnError>;

impl PartialEq for NetworkFactory {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0)
    }
}

/// The sizes and training of the encoder, generator and discriminator.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GanOptions {
    /// The width of a hidden layer; 128 in the paper's Table 3.
    pub width: usize,
    /// Hidden layers in the encoder and in the generator; 3 in Table 3.
    pub layers: usize,
    /// The size of an embedding. The paper gives none; 32 holds the bounds of 16 columns.
    pub embedding: usize,
    /// The most iterations in one step; the paper's n_i, 100.
    pub iterations: usize,
    /// Iterations of the auto-encoder before first use. Arbitrary.
    pub pretraining: usize,
    /// The noise added to an embedding, in standard deviations of the embeddings; 1 in the paper.
    pub noise: f32,
}

impl Default for GanOptions {
    fn default() -> Self {
        Self {
            width: 128,
            layers: 3,
            embedding: 32,
            iterations: 100,
            pretraining: 1000,
            noise: 1.0,
        }
    }
}
