//! The cardinality models that an app gets: [`Hybrid`] corrects the estimates of a sketch, and
//! [`FeedbackModel`] estimates tables that Warper may not read.
//!
//! The two are independent. `hybrid` is one file, and the header of `feedback` explains its own.

mod feedback;
mod hybrid;

pub use feedback::{Count, FeedbackLearner, FeedbackModel};
pub use hybrid::Hybrid;
