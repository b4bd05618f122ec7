//! Small fully connected networks, which run and train on the caller's thread.
//!
//! `network` has the layers and backpropagation, `adam` the optimiser, and `kernel` the matrix
//! product.

mod adam;
mod kernel;
mod network;

pub use adam::Adam;
pub use network::{Network, NetworkShape};
