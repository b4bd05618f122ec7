//! A model that reads no data: it learns from the counts that running queries show.

mod axis;
mod condition;
mod domains;
mod fit;
mod formula;
mod history;
mod joins;
mod learner;
mod minimize;
mod model;
mod name;
mod validation;
mod vocabulary;

pub use history::Count;
pub use learner::FeedbackLearner;
pub use model::FeedbackModel;
