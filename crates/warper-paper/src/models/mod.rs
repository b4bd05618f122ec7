//! The models that the Warper paper adapts: LM in four forms, and MSCN.
//!
//! LM is the "lightweight models" of Dutt et al., which map a query's bounds to its log count.
//! `mlp`, `gbt` and `kernel` (two kernels) are its forms, and `mscn` is MSCN. `training` has what
//! they share.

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
