//! The cardinality models that an app gets: [`Hybrid`] corrects the estimates of a sketch, and
//! [`FeedbackModel`] estimates tables that Warper may not read.

mod feedback;
mod hybrid;

pub use feedback::{Count, FeedbackLearner, FeedbackModel};
pub use hybrid::Hybrid;
