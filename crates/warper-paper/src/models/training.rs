use candle_core::{Device, Tensor};
use rand::{RngExt, SeedableRng};
use warper_core::{Estimate, Example, Lesson, Network, Random, Source, log_rows};

use crate::trainer::Trainer;

/// The paper's batch size.
const BATCH: usize = 32;

/// Validations in a row without a new best, after which training stops. Arbitrary.
const PATIENCE: usize = 5;

/// The interval between validations doubles until it is the number of steps divided by this.
/// Arbitrary.
const VALIDATIONS: usize = 8;

/// Log counts run from 2 to about 20; networks learn them shifted and shrunk to around zero.
const LOG_CENTRE: f32 = 8.0;
const LOG_SPREAD: f32 = 4.0;

/// What a model should output for a count.
pub(crate) fn target(rows: f64) -> f32 {
    (log_rows(rows) - LOG_CENTRE) / LOG_SPREAD
}

/// The estimate that an output stands for.
pub(crate) fn estimate(output: f32) -> Option<Estimate> {
    let rows = f64::from(output * LOG_SPREAD + LOG_CENTRE).exp();
    Estimate::point(rows, Source::Model).checked()
}

/// Fine-tunes a network with one output, for the least mean absolute error.
///
/// `encode` gives an example's input row and its target, or `None` to skip it.
pub(crate) fn regress(
    network: &mut Network,
    lesson: &Lesson<'_>,
    encode: impl Fn(&Example) -> Option<(Vec<f32>, f32)>,
) -> candle_core::Result<()> {
    let predict = |networks: &[Trainer], rows: &[&Vec<f32>]| {
        let values = rows
            .iter()
            .map(|row| row.as_slice())
            .collect::<Vec<_>>()
            .concat();
        networks[0].forward(&Tensor::from_vec(values, (rows.len(), ()), &Device::Cpu)?)
    };
    train(std::slice::from_mut(network), lesson, encode, predict)
}

/// Trains `networks` together, and leaves them as they were at their best validation.
pub(crate) fn train<Input>(
    networks: &mut [Network],
    lesson: &Lesson<'_>,
    encode: impl Fn(&Example) -> Option<(Input, f32)>,
    predict: impl Fn(&[Trainer], &[&Input]) -> candle_core::Result<Tensor>,
) -> candle_core::Result<()> {
    let examples: Vec<_> = lesson.examples.iter().filter_map(&encode).collect();
    let validation: Vec<_> = lesson.validation.iter().filter_map(&encode).collect();
    if examples.is_empty() {
        return Ok(());
    }
    let start = |networks: &[Network]| {
        networks
            .iter()
            .map(Trainer::new)
            .collect::<Result<Vec<_>, _>>()
    };
    let loss = |trainers: &[Trainer], batch: Vec<&(Input, f32)>| {
        let (inputs, targets): (Vec<_>, Vec<_>) = batch.iter().map(|(x, y)| (x, *y)).unzip();
        let targets = Tensor::from_vec(targets, (batch.len(), 1), &Device::Cpu)?;
        (predict(trainers, &inputs)? - targets)?.abs()?.mean_all()
    };
    let validate = |networks: &[Network]| {
        if validation.is_empty() {
            Ok(0.0)
        } else {
            loss(&start(networks)?, validation.iter().collect())?.to_scalar::<f32>()
        }
    };

    let mut random = Random::seed_from_u64(lesson.seed);
    let mut trainers = start(networks)?;
    let (mut best, mut misses) = (validate(networks)?, 0);
    let mut next_validation = 8;
    for step in 1..=lesson.steps {
        let batch = (0..BATCH).map(|_| &examples[random.random_range(0..examples.len())]);
        let gradients = loss(&trainers, batch.collect())?.backward()?;
        // Adam's first steps are full-sized whatever the gradient, and would undo a good model.
        let rate = lesson.learning_rate * (step as f32 / 16.0).min(1.0);
        trainers
            .iter_mut()
            .try_for_each(|t| t.step(&gradients, rate))?;
        if step < next_validation.min(lesson.steps) {
            continue;
        }
        let interval = lesson.steps / VALIDATIONS;
        next_validation = step + step.min(interval);
        let averaged: Vec<_> = trainers.iter().map(Trainer::averaged).collect();
        let error = validate(&averaged)?;
        if error <= best {
            (best, misses) = (error, 0);
            networks.clone_from_slice(&averaged);
        } else if step >= interval {
            misses += 1;
        }
        if misses == PATIENCE {
            break;
        }
    }
    Ok(())
}
