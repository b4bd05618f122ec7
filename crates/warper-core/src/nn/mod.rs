//! Small fully connected networks, which run and train on the caller's thread.

mod adam;
mod kernel;
mod network;

pub use adam::Adam;
pub use network::{Network, NetworkShape};
