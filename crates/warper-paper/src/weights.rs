//! Saves and loads the weights of networks as safetensors files.

use std::collections::HashMap;

use candle_core::{Device, Tensor};
use warper_core::{LearnError, Network};

use crate::trainer::learn_error;

type Tensors = HashMap<String, Tensor>;

/// The weights of some named networks, as one safetensors file.
pub fn to_safetensors<'a>(
    networks: impl IntoIterator<Item = (&'a str, &'a Network)>,
) -> Result<Vec<u8>, LearnError> {
    let mut all = Tensors::new();
    for (name, network) in networks {
        all.extend(tensors(network, name).map_err(learn_error)?);
    }
    safetensors::serialize(all, None).map_err(|error| LearnError::Model(error.to_string()))
}

/// Loads what [`to_safetensors`] wrote into networks of the same names and sizes.
pub fn from_safetensors<'a>(
    bytes: &[u8],
    networks: impl IntoIterator<Item = (&'a str, &'a mut Network)>,
) -> Result<(), LearnError> {
    let tensors =
        candle_core::safetensors::load_buffer(bytes, &Device::Cpu).map_err(learn_error)?;
    for (name, network) in networks {
        let mut weights = Vec::new();
        for (key, size) in layout(network, name) {
            let Some(tensor) = tensors.get(&key).filter(|tensor| tensor.dims() == size) else {
                return Err(LearnError::Model(format!(
                    "no tensor {key} of size {size:?}"
                )));
            };
            let values = tensor.flatten_all().and_then(|flat| flat.to_vec1::<f32>());
            weights.extend(values.map_err(learn_error)?);
        }
        *network = Network::from_weights(&network.shape().sizes(), weights)
            .expect("each tensor has the size of its layer");
    }
    Ok(())
}

/// A network's weights as the tensors `NAME.LAYER.weight` and `NAME.LAYER.bias`.
pub fn tensors(network: &Network, name: &str) -> candle_core::Result<Tensors> {
    let (mut tensors, mut weights) = (Tensors::new(), network.weights());
    for (key, size) in layout(network, name) {
        let (own, rest) = weights.split_at(size.iter().product());
        tensors.insert(key, Tensor::from_slice(own, size, &Device::Cpu)?);
        weights = rest;
    }
    Ok(tensors)
}

/// The name and size of each of a network's tensors, in the order of [`Network::weights`].
fn layout(network: &Network, name: &str) -> Vec<(String, Vec<usize>)> {
    let mut layout = Vec::new();
    for (layer, size) in network.shape().sizes().windows(2).enumerate() {
        layout.push((format!("{name}.{layer}.weight"), size.to_vec()));
        layout.push((format!("{name}.{layer}.bias"), size[1..].to_vec()));
    }
    layout
}
