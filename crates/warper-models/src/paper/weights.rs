use std::collections::HashMap;

use candle_core::Device;
use warper_core::{LearnError, Network};

/// The weights of some named networks, as one safetensors file.
pub fn to_safetensors<'a>(
    networks: impl IntoIterator<Item = (&'a str, &'a Network)>,
) -> Result<Vec<u8>, LearnError> {
    let mut tensors = HashMap::new();
    for (name, network) in networks {
        tensors.extend(network.tensors(name)?);
    }
    safetensors::serialize(tensors, None).map_err(|error| LearnError::Model(error.to_string()))
}

/// Loads what [`to_safetensors`] wrote into networks of the same names and sizes.
pub fn from_safetensors<'a>(
    bytes: &[u8],
    networks: impl IntoIterator<Item = (&'a str, &'a mut Network)>,
) -> Result<(), LearnError> {
    let tensors = candle_core::safetensors::load_buffer(bytes, &Device::Cpu)?;
    let mut networks = networks.into_iter();
    networks.try_for_each(|(name, network)| network.load(name, &tensors))
}
