//! Small fully connected networks, trained through candle's automatic differentiation.
//!
//! Candle's own layers spend nine tenths of a step of this size on overhead, and use the global
//! thread pool. So a whole network is one fused candle operation, which runs on the caller's thread.

mod kernel;
mod network;
mod trainer;

pub use network::Network;
pub use trainer::Trainer;
