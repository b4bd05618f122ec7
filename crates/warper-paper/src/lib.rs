//! The research models that Warper is compared with, and the GAN of the Warper paper.
//!
//! An app needs none of this. It is a crate of its own because it trains through candle, which
//! is slow to compile.
//!
//! | Module | Job |
//! | --- | --- |
//! | `trainer`, `weights` | Train a [`warper_core::Network`] through candle, and save it |
//! | `gan` | The Warper paper's encoder, generator and discriminator |
//! | `models` | LM and MSCN, the cardinality models that the Warper paper adapts |
//! | `similarity` | The similarity estimators of Sun, Li and Tang (SIGMOD 2021), and their baselines |

mod gan;
mod models;
mod similarity;
mod trainer;
mod weights;

pub use gan::with_gan;
pub use models::{JoinSchema, Kernel, LmGbt, LmKernel, LmMlp, Mscn, TableSample};
pub use similarity::{CardNet, Design, KernelEstimator, PaperModel, Sample, SearchEstimator};
pub use trainer::Trainer;
