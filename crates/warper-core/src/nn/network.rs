use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;

use super::kernel::{Strided, add_product};
use crate::Random;

/// The slope of the leaky ReLU below zero; PyTorch's default.
const LEAK: f32 = 0.01;

/// Fully connected layers with a leaky ReLU after each but the last.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub(super) shape: NetworkShape,
    /// For each layer, an inputs-by-outputs matrix and then its biases.
    pub(super) weights: Vec<f32>,
}

impl Network {
    /// A random network. `sizes` are the widths of the input, the hidden layers and the output.
    pub fn new(sizes: &[usize], random: &mut Random) -> Self {
        let shape = NetworkShape::new(sizes);
        let mut weights = Vec::new();
        for layer in shape.0.iter() {
            // LeCun's uniform initialisation.
            let bound = (3.0 / layer.inputs.max(1) as f32).sqrt();
            weights.extend(layer.matrix().map(|_| random.random_range(-bound..bound)));
            weights.extend(layer.biases().map(|_| 0.0));
        }
        Self { shape, weights }
    }

    /// The same network with its last layer set to give `output`, whatever the input.
    pub fn starting_at(mut self, output: f32) -> Self {
        let last = self.shape.last();
        self.weights[last.matrix()].fill(0.0);
        self.weights[last.biases()].fill(output);
        self
    }

    /// All weights and biases, layer by layer.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The network of these `sizes` that has these [`Self::weights`], if they are as many as it needs.
    pub fn from_weights(sizes: &[usize], weights: Vec<f32>) -> Option<Self> {
        let shape = NetworkShape::new(sizes);
        (weights.len() == shape.last().biases().end).then_some(Self { shape, weights })
    }

    /// The layout of [`Self::weights`], for a trainer that keeps the weights elsewhere.
    pub fn shape(&self) -> &NetworkShape {
        &self.shape
    }

    /// The width of the input.
    pub fn inputs(&self) -> usize {
        self.shape.0[0].inputs
    }

    /// The width of the output.
    pub fn outputs(&self) -> usize {
        self.shape.last().outputs
    }

    /// The outputs for any number of input rows. Both inputs and outputs are stored row after row.
    pub fn infer(&self, rows: &[f32]) -> Vec<f32> {
        let mut activations = self.shape.forward(&self.weights, rows);
        activations.pop().unwrap_or_default()
    }

    /// The gradient of a loss with respect to the weights. `by_output` maps the outputs for `rows`
    /// to the loss's gradient with respect to those outputs.
    pub fn gradient(&self, rows: &[f32], by_output: impl FnOnce(&[f32]) -> Vec<f32>) -> Vec<f32> {
        let mut hidden = self.shape.forward(&self.weights, rows);
        let by_output = by_output(&hidden.pop().unwrap_or_default());
        let mut by_weight = vec![0.0; self.weights.len()];
        let sums = Some(&mut by_weight[..]);
        (self.shape).backward(&self.weights, (rows, &hidden), by_output, sums, false);
        by_weight
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Layer {
    start: usize,
    inputs: usize,
    outputs: usize,
}

impl Layer {
    fn matrix(self) -> Range<usize> {
        self.start..self.start + self.inputs * self.outputs
    }

    fn biases(self) -> Range<usize> {
        self.matrix().end..self.matrix().end + self.outputs
    }
}

/// Where each layer lies in a flat list of weights.
#[derive(Clone, Debug, PartialEq)]
pub struct NetworkShape(Arc<[Layer]>);

impl NetworkShape {
    fn new(sizes: &[usize]) -> Self {
        assert!(
            sizes.len() > 1 && !sizes.contains(&0),
            "a network needs an input and an output, and no empty layer"
        );
        let layers = sizes.windows(2).scan(0, |start, pair| {
            let layer = Layer {
                start: *start,
                inputs: pair[0],
                outputs: pair[1],
            };
            *start = layer.biases().end;
            Some(layer)
        });
        Self(layers.collect())
    }

    /// The widths of the input, the hidden layers and the output.
    pub fn sizes(&self) -> Vec<usize> {
        let outputs = self.0.iter().map(|layer| layer.outputs);
        [self.0[0].inputs].into_iter().chain(outputs).collect()
    }

    fn last(&self) -> Layer {
        self.0[self.0.len() - 1]
    }

    /// Every layer's output.
    pub fn forward(&self, weights: &[f32], input: &[f32]) -> Vec<Vec<f32>> {
        let rows = input.len() / self.0[0].inputs;
        let mut activations: Vec<Vec<f32>> = Vec::with_capacity(self.0.len());
        for (i, layer) in self.0.iter().enumerate() {
            let left = Strided {
                values: activations.last().map_or(input, Vec::as_slice),
                strides: (layer.inputs, 1),
            };
            let mut out = weights[layer.biases()].repeat(rows);
            add_product(&mut out, left, &weights[layer.matrix()], layer.outputs);
            if i + 1 < self.0.len() {
                out.iter_mut().for_each(|x| *x = leaky(*x, *x));
            }
            activations.push(out);
        }
        activations
    }

    /// Carries `gradient` back from the output, adding to `by_weight` if given.
    /// Returns the input's gradient if `to_input`.
    pub fn backward(
        &self,
        weights: &[f32],
        (input, activations): (&[f32], &[Vec<f32>]),
        mut gradient: Vec<f32>,
        mut by_weight: Option<&mut [f32]>,
        to_input: bool,
    ) -> Option<Vec<f32>> {
        for (i, layer) in self.0.iter().enumerate().rev() {
            let below = if i == 0 { input } else { &activations[i - 1] };
            if let Some(sums) = by_weight.as_deref_mut() {
                let transposed = Strided {
                    values: below,
                    strides: (1, layer.inputs),
                };
                let ones = Strided {
                    values: &[1.0],
                    strides: (0, 0),
                };
                add_product(
                    &mut sums[layer.matrix()],
                    transposed,
                    &gradient,
                    layer.outputs,
                );
                add_product(&mut sums[layer.biases()], ones, &gradient, layer.outputs);
            }
            if i == 0 && !to_input {
                return None;
            }
            let left = Strided {
                values: &gradient,
                strides: (layer.outputs, 1),
            };
            let matrix = transpose(&weights[layer.matrix()], layer.outputs);
            let mut next = vec![0.0; below.len()];
            add_product(&mut next, left, &matrix, layer.inputs);
            if i > 0 {
                let pairs = next.iter_mut().zip(below);
                pairs.for_each(|(g, activation)| *g = leaky(*g, *activation));
            }
            gradient = next;
        }
        Some(gradient)
    }
}

/// `value`, damped unless `gate` is positive.
fn leaky(value: f32, gate: f32) -> f32 {
    value * if gate > 0.0 { 1.0 } else { LEAK }
}

fn transpose(matrix: &[f32], width: usize) -> Vec<f32> {
    let mut out = Vec::with_capacity(matrix.len());
    for column in 0..width {
        out.extend(matrix.chunks_exact(width).map(|row| row[column]));
    }
    out
}
