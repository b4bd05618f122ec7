//! A model that reads no data: it learns from the counts that running queries show.

mod history;
mod learner;
mod model;

pub use history::Count;
pub use learner::FeedbackLearner;
pub use model::FeedbackModel;
