//! Learned cardinality models for Warper. Each is a [`warper_core::Learner`].

mod feedback;
mod hybrid;
#[cfg(feature = "paper")]
mod paper;

pub use feedback::{Count, FeedbackLearner, FeedbackModel};
pub use hybrid::Hybrid;
#[cfg(feature = "paper")]
pub use paper::*;
