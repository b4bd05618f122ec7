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

    fn embed(&self, rows: &[Vec<f32>]) -> Vec<Vec<f32>>;

    /// Each row's probability of being a new query, a training one and a generated one.
    fn discriminate(&self, rows: &[Vec<f32>]) -> Vec<Vec<f32>>;
}
