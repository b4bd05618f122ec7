//! Small fully connected networks, which run and train on the caller's thread.
//!
//! The papers' models combine several, and train through candle's automatic differentiation.
//! Candle's own layers spend nine tenths of a step of this size on overhead, and use the global
//! thread pool. So a whole network is one fused candle operation.

mod adam;
mod kernel;
mod network;
#[cfg(feature = "paper")]
mod tensors;
#[cfg(feature = "paper")]
mod trainer;

pub use adam::Adam;
pub use network::Network;
#[cfg(feature = "paper")]
pub use trainer::Trainer;
