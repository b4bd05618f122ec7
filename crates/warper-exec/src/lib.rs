//! The join operators that Warper adds to DataFusion.

mod memory;
mod spill;

pub use spill::{SpillOptions, SpillingJoinExec, build_bytes};
