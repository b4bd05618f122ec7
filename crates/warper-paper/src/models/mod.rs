//! The models that the Warper paper adapts: LM in four forms, and MSCN.

mod gbt;
mod kernel;
mod mlp;
mod mscn;
#[cfg(test)]
mod tests;
mod training;

pub use gbt::LmGbt;
pub use kernel::{Kernel, LmKernel};
pub use mlp::LmMlp;
pub use mscn::{JoinSchema, Mscn, TableSample};
