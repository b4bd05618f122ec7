//! The Warper paper's GAN, which generates queries and picks those that are worth counting.

use candle_core::{Device, Tensor};
use candle_nn::loss::cross_entropy;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;
use warper_core::{
    AdaptOptions, GanOptions, LearnError, Network, NetworkFactory, Networks, Random,
};

use crate::trainer::{Trainer, learn_error};

type Result<T, E = candle_core::Error> = std::result::Result<T, E>;

/// The paper's learning rate. It halves every 10 epochs there; here every `HALF_LIFE` iterations.
const LEARNING_RATE: f32 = 1e-3;
const HALF_LIFE: f32 = 100.0;

/// Rows of each class in an iteration; the batch size of the paper's models.
const BATCH: usize = 32;

/// The weight of the reconstruction loss. That loss is a mean over mostly unused features, and
/// would otherwise be too small to matter.
const RECONSTRUCTION_WEIGHT: f64 = 30.0;

/// Training ends when the mean loss of this many iterations is within 1% of the last such mean.
const CONVERGENCE_SPAN: usize = 20;

/// Lets `options` use the `gan` generator and the `warper` and `entropy` pickers.
pub fn with_gan(options: AdaptOptions) -> AdaptOptions {
    let factory = NetworkFactory(|rows, sizes, random| {
        let gan = Gan::pretrained(rows, sizes, random).map_err(learn_error)?;
        Ok(Box::new(gan))
    });
    AdaptOptions {
        networks: Some(factory),
        ..options
    }
}

/// The discriminator's classes, in the order of its outputs.
#[derive(Clone, Copy)]
enum Class {
    New,
    Train,
    Generated,
}

/// The three networks of the paper's Table 3.
#[derive(Debug)]
struct Gan {
    encoder: Trainer,
    generator: Trainer,
    discriminator: Trainer,
    options: GanOptions,
    features: usize,
}

impl Gan {
    /// New networks, with the encoder and generator pre-trained on `rows`, which is not empty.
    fn pretrained(rows: &[Vec<f32>], options: GanOptions, random: &mut Random) -> Result<Self> {
        let features = rows[0].len() - 1;
        let embedding = options.embedding.max(1);
        let mut network = |inputs, layers, outputs| {
            let sizes = [
                vec![inputs],
                vec![options.width.max(1); layers],
                vec![outputs],
            ];
            Trainer::new(&Network::new(&sizes.concat(), random))
        };
        let mut gan = Self {
            encoder: network(features + 1, options.layers, embedding)?,
            generator: network(embedding, options.layers, features)?,
            discriminator: network(embedding, 0, 3)?,
            options,
            features,
        };
        for _ in 0..options.pretraining {
            gan.descend(&gan.auto_encoder_loss(rows, random)?, LEARNING_RATE)?;
        }
        Ok(gan)
    }

    /// The noise to add along each dimension of the embedding.
    fn spread(&self, rows: &[Vec<f32>]) -> Vec<f32> {
        let embedded = self.embed(rows);
        let mean = |of: &dyn Fn(&Vec<f32>) -> f32| {
            embedded.iter().map(of).sum::<f32>() / rows.len() as f32
        };
        let deviation = |i: usize| {
            let centre = mean(&|z| z[i]);
            self.options.noise * mean(&|z| (z[i] - centre).powi(2)).sqrt()
        };
        (0..self.encoder.latest().outputs())
            .map(deviation)
            .collect()
    }

    fn auto_encoder_loss(&self, rows: &[Vec<f32>], random: &mut Random) -> Result<Tensor> {
        let rows = batch(rows, random)?;
        self.reconstruction_loss(&rows, &self.encoder.forward(&rows)?)
    }

    fn reconstruction_loss(&self, rows: &Tensor, embedded: &Tensor) -> Result<Tensor> {
        let error = (self.generator.forward(embedded)? - rows.narrow(1, 0, self.features)?)?;
        error.abs()?.mean_all()? * RECONSTRUCTION_WEIGHT
    }

    fn train(&mut self, mut loss: impl FnMut(&Self) -> Result<Tensor>) -> Result<()> {
        let (mut last, mut sum) = (f32::INFINITY, 0.0);
        for iteration in 1..=self.options.iterations {
            let loss = loss(self)?;
            self.descend(
                &loss,
                LEARNING_RATE * 0.5f32.powf(iteration as f32 / HALF_LIFE),
            )?;
            sum += loss.to_scalar::<f32>()?;
            if iteration % CONVERGENCE_SPAN == 0 {
                if (last - sum).abs() < 0.01 * sum {
                    break;
                }
                (last, sum) = (sum, 0.0);
            }
        }
        Ok(())
    }

    fn descend(&mut self, loss: &Tensor, rate: f32) -> Result<()> {
        let gradients = loss.backward()?;
        [
            &mut self.encoder,
            &mut self.generator,
            &mut self.discriminator,
        ]
        .into_iter()
        .try_for_each(|network| network.step(&gradients, rate))
    }
}

impl Networks for Gan {
    fn update_auto_encoder(
        &mut self,
        rows: &[Vec<f32>],
        random: &mut Random,
    ) -> Result<(), LearnError> {
        self.train(|gan| gan.auto_encoder_loss(rows, random))
            .map_err(learn_error)
    }

    fn update_multi_task(
        &mut self,
        new: &[Vec<f32>],
        train: &[Vec<f32>],
        random: &mut Random,
    ) -> Result<(), LearnError> {
        let spread = self.spread(new);
        self.train(|gan| {
            let mut real = vec![batch(new, random)?];
            let mut classes = vec![Class::New as u32; BATCH];
            if !train.is_empty() {
                real.push(batch(train, random)?);
                classes.extend([Class::Train as u32; BATCH]);
            }
            let real = Tensor::cat(&real, 0)?;
            let embedded = gan.encoder.forward(&real)?;

            let noise = Tensor::from_vec(noise(&spread, BATCH, random), (BATCH, ()), &Device::Cpu)?;
            let seeds = (embedded.narrow(0, 0, BATCH)?.detach() + noise)?;
            // Generated features are clamped at zero, as real ones are never negative. A generated
            // query takes the count of the real query that seeded it.
            let counts = real.narrow(0, 0, BATCH)?.narrow(1, gan.features, 1)?;
            let generated = Tensor::cat(&[gan.generator.forward(&seeds)?.relu()?, counts], 1)?;

            let verdict = gan.discriminator.frozen(&gan.encoder.frozen(&generated)?)?;
            let as_new = Tensor::new(&classes[..BATCH], &Device::Cpu)?;
            let generator_loss = cross_entropy(&verdict, &as_new)?;

            classes.extend([Class::Generated as u32; BATCH]);
            let all = Tensor::cat(&[&embedded, &gan.encoder.forward(&generated.detach())?], 0)?;
            let truth = Tensor::new(classes, &Device::Cpu)?;
            let discriminator_loss = cross_entropy(&gan.discriminator.forward(&all)?, &truth)?;

            // Without the auto-encoder's loss, the encoder forgets what the generator needs.
            generator_loss + discriminator_loss + gan.reconstruction_loss(&real, &embedded)?
        })
        .map_err(learn_error)
    }

    fn generate(
        &self,
        new: &[Vec<f32>],
        count: usize,
        random: &mut Random,
    ) -> Vec<(usize, Vec<f32>)> {
        let embedded = self.embed(new);
        let seeds: Vec<_> = (0..count)
            .map(|_| random.random_range(0..new.len()))
            .collect();
        let mut inputs = noise(&self.spread(new), count, random);
        let centres = seeds.iter().flat_map(|seed| &embedded[*seed]);
        inputs
            .iter_mut()
            .zip(centres)
            .for_each(|(input, centre)| *input += centre);
        seeds
            .into_iter()
            .zip(run(&self.generator, &inputs))
            .collect()
    }

    fn embed(&self, rows: &[Vec<f32>]) -> Vec<Vec<f32>> {
        run(&self.encoder, &rows.concat())
    }

    fn discriminate(&self, rows: &[Vec<f32>]) -> Vec<Vec<f32>> {
        let mut verdicts = run(&self.discriminator, &self.embed(rows).concat());
        for verdict in &mut verdicts {
            let largest = verdict.iter().copied().fold(f32::MIN, f32::max);
            let total: f32 = verdict.iter().map(|v| (v - largest).exp()).sum();
            verdict
                .iter_mut()
                .for_each(|v| *v = (*v - largest).exp() / total);
        }
        verdicts
    }
}

fn run(trainer: &Trainer, inputs: &[f32]) -> Vec<Vec<f32>> {
    let network = trainer.latest();
    let outputs = network.infer(inputs);
    outputs
        .chunks(network.outputs())
        .map(<[f32]>::to_vec)
        .collect()
}

fn batch(rows: &[Vec<f32>], random: &mut Random) -> Result<Tensor> {
    let drawn = (0..BATCH).filter_map(|_| rows.choose(random));
    Tensor::from_vec(
        drawn.flatten().copied().collect(),
        (BATCH, ()),
        &Device::Cpu,
    )
}

fn noise(spread: &[f32], rows: usize, random: &mut Random) -> Vec<f32> {
    let deviations = (0..rows).flat_map(|_| spread);
    deviations
        .map(|d| d * random.sample::<f32, _>(StandardNormal))
        .collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn generates_near_the_new_workload_and_tells_it_from_the_old() -> Result<(), LearnError> {
        let mut random = Random::seed_from_u64(5);
        let mut cloud = |from: f32| -> Vec<Vec<f32>> {
            let row = |_| {
                (0..5)
                    .map(|_| from + 0.2 * random.random::<f32>())
                    .collect()
            };
            (0..60).map(row).collect()
        };
        let (train, new) = (cloud(0.1), cloud(0.7));
        let options = GanOptions {
            width: 32,
            embedding: 8,
            pretraining: 200,
            ..GanOptions::default()
        };
        let mut gan = Gan::pretrained(&train, options, &mut random).map_err(learn_error)?;
        for _ in 0..4 {
            gan.update_multi_task(&new, &train, &mut random)?;
        }
        let generated = gan.generate(&new, 100, &mut random);
        let near = |row: &[f32]| row.iter().all(|value| (0.5..1.1).contains(value));
        assert!(generated.iter().filter(|(_, row)| near(row)).count() > 90);
        let as_train = |rows| {
            gan.discriminate(rows)
                .iter()
                .map(|p| p[Class::Train as usize])
                .sum::<f32>()
        };
        assert!(as_train(&train) > 3.0 * as_train(&new));
        Ok(())
    }
}
