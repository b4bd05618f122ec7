//! The estimators of "Learned Cardinality Estimation for Similarity Queries", and its baselines.
//!
//! | File | Job |
//! | --- | --- |
//! | `search_estimator` | The trait by which they are compared |
//! | `baselines` | Samples, the kernel estimator and the exact count |
//! | `card_net` | The learned baseline |
//! | `inputs` | A query as the networks see it |
//! | `tower` | One network: three embeddings and a head |
//! | `model` | The nine designs, and how they estimate |
//! | `train` | Labels for each segment, the two losses, and tuning |

mod baselines;
mod card_net;
mod inputs;
mod model;
mod search_estimator;
#[cfg(test)]
mod tests;
mod tower;
mod train;

pub use baselines::{KernelEstimator, Sample};
pub use card_net::CardNet;
pub use model::{Design, PaperModel};
pub use search_estimator::SearchEstimator;
