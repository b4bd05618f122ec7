use crate::{Estimator, Example, q_error};

/// The generator behind every random choice. Its stream is fixed, so a seed repeats a run.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Counts below this are treated as equal, as in the Warper paper.
pub const THETA: f64 = 10.0;

/// The error charged to a model that gives no answer. Arbitrary, and worse than any usable one.
const UNANSWERED: f64 = 1e6;

/// Why a model could not be trained or loaded.
#[derive(Debug, thiserror::Error)]
pub enum LearnError {
    /// The options ask for the GAN, but [`AdaptOptions::networks`](crate::AdaptOptions::networks) is not set.
    #[error(
        "the `gan` generator and the `warper` and `entropy` pickers need the Cargo feature `paper` of `datafusion-warper`, or `warper_paper::with_gan`"
    )]
    NeedsNetworks,
    /// Anything else that a model wants to say.
    #[error("{0}")]
    Model(String),
}

/// What a model is given to update itself.
#[derive(Clone, Copy, Debug)]
pub struct Lesson<'a> {
    /// Examples of the present workload. There is at least one.
    pub examples: &'a [Example],
    /// Examples of earlier workloads whose counts still hold, for models that retrain from scratch.
    pub history: &'a [Example],
    /// Examples of the present workload to stop early on, and never to train on. May be empty.
    pub validation: &'a [Example],
    /// The most gradient steps to take.
    pub steps: usize,
    /// The size of a gradient step.
    pub learning_rate: f32,
    /// Seeds the model's random choices.
    pub seed: u64,
}

/// A model that can learn from counted queries. Warper sees nothing else of it.
///
/// The published model is never updated in place: a clone is updated, and replaces the published
/// model if it is no worse.
pub trait Learner: Estimator + Clone {
    /// Fine-tunes or retrains the model.
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError>;
}

/// The logarithm of a count raised to [`THETA`]. Its mean absolute error is the log of the GMQ.
pub fn log_rows(rows: f64) -> f32 {
    rows.max(THETA).ln() as f32
}

/// The geometric mean of `model`'s q-errors on `examples`, or `None` if there are none.
pub fn gmq(model: &(impl Estimator + ?Sized), examples: &[Example]) -> Option<f64> {
    let errors = examples.iter().map(|e| log_error(model, e));
    let sum: f64 = errors.map(|e| e.unwrap_or(UNANSWERED.ln())).sum();
    (!examples.is_empty()).then(|| (sum / examples.len() as f64).exp())
}

/// The logarithm of `model`'s q-error, if it answers.
pub(crate) fn log_error(model: &(impl Estimator + ?Sized), example: &Example) -> Option<f64> {
    let estimate = model.estimate(&example.query)?.checked()?;
    Some(q_error(estimate.rows, example.rows, THETA).ln())
}
