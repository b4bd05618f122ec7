//! A small model on the outline of CardNet (Wang et al., "Monotonic Cardinality Estimation of
//! Similarity Selection", SIGMOD 2020). Its sizes and its hash are ours.

use candle_core::{Device, Tensor};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use warper_core::{Network, Point, Random};
use warper_vector::{Points, Result, VectorError};

use super::Sample;
use super::inputs::Encoder;
use super::search_estimator::SearchEstimator;
use super::train::{BATCH, LEARNING_RATE};
use crate::trainer::{Trainer, learn_error};

/// The bits of a query, the width of their code, and the steps of the threshold. Arbitrary.
const BITS: usize = 128;
const CODE: usize = 16;
const STEPS: usize = 48;

/// The layers of the VAE's two halves, and of the network that gives each step's rows.
const ENCODER: [usize; 3] = [BITS, 64, 2 * CODE];
const DECODER: [usize; 3] = [CODE, 64, BITS];
const COUNT_LAYERS: [usize; 4] = [BITS + CODE, 128, 64, STEPS];

/// The weight of the VAE's loss for one bit, beside that of the counts. Arbitrary.
const VAE_WEIGHT: f64 = 0.1;

/// Hashes the query to bits and the threshold to a step, and appends a variational auto-encoder's
/// (VAE's) code to the bits. The estimate sums one non-negative output for each step up to the
/// threshold's, so it is monotone.
#[derive(Clone, Debug)]
pub struct CardNet {
    inputs: Encoder,
    /// Each bit tells on which side of a random plane the query lies. Each plane splits the
    /// training queries in half.
    planes: Network,
    medians: Vec<f32>,
    /// The least and the largest threshold that it was trained on.
    thresholds: [f64; 2],
    encoder: Network,
    counter: Network,
}

/// A search as the networks see it, and the logarithm of one more than its count.
struct EncodedSearch {
    bits: Vec<f32>,
    step: usize,
    log_rows: f32,
}

impl CardNet {
    /// Counts the `searches` among `points`, and trains on them.
    pub fn train(
        points: &Points,
        searches: &[(Point, f64)],
        steps: usize,
        seed: u64,
    ) -> Result<Self> {
        let (mut random, mut queries) = (Random::seed_from_u64(seed), points.take([]));
        let searches = Vec::from_iter(searches.iter().filter(|(point, _)| queries.push(point)));
        if searches.is_empty() {
            return Err(VectorError::Empty(points.metric()));
        }
        let inputs = Encoder::new(&queries.take([0]), &queries);
        let vectors = Vec::from_iter(
            queries
                .all()
                .map(|query| inputs.input(&queries, query).vector),
        );
        let planes = Network::new(&[vectors[0].len(), BITS], &mut random);
        let heights = planes.infer(&vectors.concat());
        let median = |bit| {
            let mut own = Vec::from_iter(heights.iter().copied().skip(bit).step_by(BITS));
            *own.select_nth_unstable_by(vectors.len() / 2, f32::total_cmp)
                .1
        };
        let thresholds = || searches.iter().map(|(_, threshold)| *threshold);
        let mut model = Self {
            inputs,
            planes,
            medians: (0..BITS).map(median).collect(),
            thresholds: [
                thresholds().fold(f64::MAX, f64::min),
                thresholds().fold(f64::MIN, f64::max),
            ],
            encoder: Network::new(&ENCODER, &mut random),
            counter: Network::new(&COUNT_LAYERS, &mut random).starting_at(0.0),
        };
        let exact = Sample::new(points, 1.0, 0);
        let encoded_searches = searches.iter().filter_map(|(point, threshold)| {
            Some(EncodedSearch {
                bits: model.bits(point)?,
                step: model.step(*threshold),
                log_rows: exact.search(point, *threshold)?.ln_1p() as f32,
            })
        });
        let encoded_searches = Vec::from_iter(encoded_searches);
        model
            .fit(&encoded_searches, steps, &mut random)
            .map_err(learn_error)?;
        Ok(model)
    }

    fn bits(&self, point: &Point) -> Option<Vec<f32>> {
        let mut query = self.inputs.like.clone();
        let vector = query
            .push(point)
            .then(|| self.inputs.input(&query, 0).vector)?;
        let heights = self.planes.infer(&vector).into_iter().zip(&self.medians);
        Some(
            heights
                .map(|(height, &median)| f32::from(height > median))
                .collect(),
        )
    }

    fn step(&self, threshold: f64) -> usize {
        let [least, most] = self.thresholds;
        let place = (threshold - least) / (most - least).max(f64::MIN_POSITIVE);
        ((place * STEPS as f64) as usize).min(STEPS - 1)
    }

    fn rows(&self, bits: &[f32], step: usize) -> f32 {
        let code = self.encoder.infer(bits);
        let outputs = self.counter.infer(&[bits, &code[..CODE]].concat());
        outputs[..=step].iter().map(|output| output.exp()).sum()
    }

    /// Trains on most of the searches, and keeps the weights that do best on the rest.
    fn fit(
        &mut self,
        encoded_searches: &[EncodedSearch],
        steps: usize,
        random: &mut Random,
    ) -> candle_core::Result<()> {
        let (validation, training) = encoded_searches.split_at(encoded_searches.len() / 10);
        let mut trainers = [
            Trainer::new(&self.encoder)?,
            Trainer::new(&Network::new(&DECODER, random))?,
            Trainer::new(&self.counter)?,
        ];
        let mut best = f32::INFINITY;
        for step in 1..=steps {
            let batch: Vec<_> = (0..BATCH).filter_map(|_| training.choose(random)).collect();
            let gradients = loss(&trainers, &batch, random)?.backward()?;
            (trainers.iter_mut())
                .try_for_each(|trainer| trainer.step(&gradients, LEARNING_RATE))?;
            if step.is_multiple_of(steps.div_ceil(20)) {
                let latest = Self {
                    encoder: trainers[0].averaged(),
                    counter: trainers[2].averaged(),
                    ..self.clone()
                };
                let error = |case: &EncodedSearch| {
                    (latest.rows(&case.bits, case.step).ln_1p() - case.log_rows).powi(2)
                };
                let error: f32 = validation.iter().map(error).sum();
                if error <= best {
                    (best, *self) = (error, latest);
                }
            }
        }
        Ok(())
    }
}

/// The squared error of the counts' logarithms, plus the VAE's loss.
fn loss(
    [encoder, decoder, counter]: &[Trainer; 3],
    batch: &[&EncodedSearch],
    random: &mut Random,
) -> candle_core::Result<Tensor> {
    let rows = |values: Vec<f32>| Tensor::from_vec(values, (batch.len(), ()), &Device::Cpu);
    let bits = rows(
        batch
            .iter()
            .flat_map(|search| &search.bits)
            .copied()
            .collect(),
    )?;
    let encoded = encoder.forward(&bits)?;
    let (mean, log_variance) = (encoded.narrow(1, 0, CODE)?, encoded.narrow(1, CODE, CODE)?);
    // The Box-Muller transform.
    let normal = |_| {
        let [radius, turn] = random.random::<[f32; 2]>();
        (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f32::consts::TAU * turn).cos()
    };
    let noise = rows((0..batch.len() * CODE).map(normal).collect())?;
    let code = (&mean + (&log_variance * 0.5)?.exp()? * noise)?;

    let logits = decoder.forward(&code)?;
    let entropy =
        ((logits.relu()? - (&logits * &bits)?)? + (logits.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
    let divergence = (((mean.sqr()? + log_variance.exp()?)? - log_variance)? - 1.0)?;
    let vae = ((entropy.sum_all()? + divergence.sum_all()? * 0.5)? / (batch.len() * BITS) as f64)?;

    let up_to = |search: &&EncodedSearch| {
        std::array::from_fn::<_, STEPS, _>(|step| f32::from(step <= search.step))
    };
    let each_step = counter
        .forward(&Tensor::cat(&[&bits, &code], 1)?)?
        .clamp(-30_f32, 30_f32)?
        .exp()?;
    let counts = (each_step * rows(batch.iter().flat_map(up_to).collect())?)?.sum_keepdim(1)?;
    let errors =
        ((counts + 1.0)?.log()? - rows(batch.iter().map(|search| search.log_rows).collect())?)?;
    errors.sqr()?.mean_all()? + vae * VAE_WEIGHT
}

impl SearchEstimator for CardNet {
    fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        Some(self.rows(&self.bits(point)?, self.step(threshold)).into())
    }

    fn bytes(&self) -> usize {
        let networks = [&self.planes, &self.encoder, &self.counter];
        networks
            .map(|network| size_of_val(network.weights()))
            .iter()
            .sum()
    }
}
