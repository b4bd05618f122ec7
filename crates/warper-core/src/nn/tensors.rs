use std::collections::HashMap;

use candle_core::{Device, Tensor};

use super::network::Network;
use crate::LearnError;

impl Network {
    /// The weights as `NAME.LAYER.weight` and `NAME.LAYER.bias`, ready for safetensors.
    pub fn tensors(&self, name: &str) -> Result<HashMap<String, Tensor>, LearnError> {
        let mut tensors = HashMap::new();
        for (i, layer) in self.shape.0.iter().enumerate() {
            let size = (layer.inputs, layer.outputs);
            let matrix = Tensor::from_slice(&self.weights[layer.matrix()], size, &Device::Cpu)?;
            let biases = Tensor::new(&self.weights[layer.biases()], &Device::Cpu)?;
            tensors.insert(format!("{name}.{i}.weight"), matrix);
            tensors.insert(format!("{name}.{i}.bias"), biases);
        }
        Ok(tensors)
    }

    /// Takes the weights that [`Self::tensors`] gave for a network of the same sizes.
    pub fn load(
        &mut self,
        name: &str,
        tensors: &HashMap<String, Tensor>,
    ) -> Result<(), LearnError> {
        let mut weights = Vec::with_capacity(self.weights.len());
        for (i, layer) in self.shape.0.iter().enumerate() {
            let size = [layer.inputs, layer.outputs];
            for (part, size) in [("weight", &size[..]), ("bias", &size[1..])] {
                let key = format!("{name}.{i}.{part}");
                let tensor = tensors.get(&key).filter(|tensor| tensor.dims() == size);
                let missing = || LearnError::Model(format!("no tensor {key} of size {size:?}"));
                weights.extend(
                    tensor
                        .ok_or_else(missing)?
                        .flatten_all()?
                        .to_vec1::<f32>()?,
                );
            }
        }
        self.weights = weights;
        Ok(())
    }
}
