//! Trains networks through candle's automatic differentiation, so that models can combine them.
//!
//! Candle's own layers spend nine tenths of a step of this size on overhead, and use the global
//! thread pool. So a whole network is one fused candle operation.

use std::sync::OnceLock;

use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, CustomOp2, Device, Error, Layout, Result, Tensor, Var};
use warper_core::{Adam, LearnError, Network, NetworkShape};

/// Reports a failure in candle as a failure to learn.
pub(crate) fn learn_error(error: Error) -> LearnError {
    LearnError::Model(error.to_string())
}

/// A [`Network`] in training, with its weights as a candle variable.
#[derive(Debug)]
pub struct Trainer {
    adam: Adam,
    variable: Var,
}

impl Trainer {
    /// Starts from `network`'s weights.
    pub fn new(network: &Network) -> Result<Self> {
        Ok(Self {
            adam: Adam::new(network),
            variable: Var::new(network.weights(), &Device::Cpu)?,
        })
    }

    /// Maps a matrix of input rows to one of output rows. Gradients reach the weights and the input.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.apply(input, &self.variable)
    }

    /// Like [`Self::forward`], but gradients reach only the input.
    pub fn frozen(&self, input: &Tensor) -> Result<Tensor> {
        self.apply(input, &self.variable.detach())
    }

    fn apply(&self, input: &Tensor, weights: &Tensor) -> Result<Tensor> {
        if input.dims2()?.1 != self.latest().inputs() {
            candle_core::bail!("{:?} does not fit the network's input", input.dims());
        }
        let pass = Pass {
            shape: self.latest().shape().clone(),
            outputs: self.latest().outputs(),
            activations: OnceLock::new(),
        };
        input.contiguous()?.apply_op2(weights, pass)
    }

    /// Takes one step of Adam.
    pub fn step(&mut self, gradients: &GradStore, learning_rate: f32) -> Result<()> {
        let Some(gradient) = gradients.get(&self.variable) else {
            return Ok(());
        };
        self.adam.step(&gradient.to_vec1()?, learning_rate);
        self.variable = Var::new(self.latest().weights(), &Device::Cpu)?;
        Ok(())
    }

    /// The network after the last step.
    pub fn latest(&self) -> &Network {
        self.adam.latest()
    }

    /// The network with its recent weights averaged, which has the effect of a decaying learning
    /// rate.
    pub fn averaged(&self) -> Network {
        self.adam.averaged()
    }
}

/// One pass through a network, as a candle operation on its input and its weights.
struct Pass {
    shape: NetworkShape,
    outputs: usize,
    activations: OnceLock<Vec<Vec<f32>>>,
}

fn values<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    let offsets = layout.contiguous_offsets();
    let (start, end) = offsets.ok_or(Error::RequiresContiguous { op: "network" })?;
    Ok(&storage.as_slice()?[start..end])
}

impl CustomOp2 for Pass {
    fn name(&self) -> &'static str {
        "network"
    }

    fn cpu_fwd(
        &self,
        input: &CpuStorage,
        input_layout: &Layout,
        weights: &CpuStorage,
        weights_layout: &Layout,
    ) -> Result<(CpuStorage, candle_core::Shape)> {
        let (input, weights) = (
            values(input, input_layout)?,
            values(weights, weights_layout)?,
        );
        let mut activations = self.shape.forward(weights, input);
        let output = activations.pop().unwrap_or_default();
        self.activations.get_or_init(|| activations);
        let size = (input_layout.dims()[0], self.outputs);
        Ok((CpuStorage::F32(output), size.into()))
    }

    fn bwd(
        &self,
        input: &Tensor,
        weights: &Tensor,
        _output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let flat = |tensor: &Tensor| tensor.flatten_all()?.to_vec1::<f32>();
        let hidden = self.activations.get().map_or(&[][..], Vec::as_slice);
        let mut by_weight = weights.track_op().then(|| vec![0.0; weights.elem_count()]);
        let by_input = self.shape.backward(
            &flat(weights)?,
            (&flat(input)?, hidden),
            flat(gradient)?,
            by_weight.as_deref_mut(),
            input.track_op(),
        );
        let shaped = |values: Option<Vec<f32>>, like: &Tensor| {
            let tensor = values.map(|values| Tensor::from_vec(values, like.shape(), &Device::Cpu));
            tensor.transpose()
        };
        Ok((shaped(by_input, input)?, shaped(by_weight, weights)?))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use warper_core::Random;

    use super::*;
    use crate::weights::tensors;

    #[test]
    fn gradients_match_candles_own_layers() -> Result<()> {
        let network = Network::new(&[5, 19, 3], &mut Random::seed_from_u64(1));
        let values: Vec<_> = (0..30).map(|i| (i as f32).sin()).collect();
        let input = Var::from_vec(values, (6, 5), &Device::Cpu)?;
        let trainer = Trainer::new(&network)?;
        let fused = trainer.forward(&input)?.sqr()?.sum_all()?.backward()?;

        let tensors = tensors(&network, "n")?;
        let first = Var::from_tensor(&tensors["n.0.weight"])?;
        let bias = Var::from_tensor(&tensors["n.0.bias"])?;
        let hidden = input.matmul(&first)?.broadcast_add(&bias)?;
        let output = candle_nn::ops::leaky_relu(&hidden, 0.01)?.matmul(&tensors["n.1.weight"])?;
        let plain = output.sqr()?.sum_all()?.backward()?;

        let flat =
            |store: &GradStore, of: &Var| store.get(of).unwrap().flatten_all()?.to_vec1::<f32>();
        let got = [flat(&fused, &input)?, flat(&fused, &trainer.variable)?].concat();
        let expected = [
            flat(&plain, &input)?,
            flat(&plain, &first)?,
            flat(&plain, &bias)?,
        ];
        for (got, expected) in got.iter().zip(expected.concat()) {
            assert!((got - expected).abs() < 1e-4, "{got} against {expected}");
        }
        Ok(())
    }
}
