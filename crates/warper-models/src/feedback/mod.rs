//! A model that reads no data: it learns from the counts that running queries show.
//!
//! | File | Job |
//! | --- | --- |
//! | `learner`, `model` | The public types |
//! | `history` | The counts and sizes, which are all that is stored |
//! | `vocabulary`, `condition`, `axis`, `domains` | The tables, columns and keys that counts had |
//! | `formula`, `joins`, `parts`, `priors`, `feature_id` | A query's log rows, in unknown weights |
//! | `fit`, `minimize` | Finding the weights |
//! | `predictor` | A sub-plan's estimate and doubt |
//! | `validation` | Held-out counts, which calibrate ranges and guard publishing |

mod axis;
mod condition;
mod domains;
mod feature_id;
mod fit;
mod formula;
mod history;
mod joins;
mod learner;
mod minimize;
mod model;
mod parts;
mod predictor;
mod priors;
#[cfg(test)]
mod tests;
mod validation;
mod vocabulary;

pub use history::Count;
pub use learner::FeedbackLearner;
pub use model::FeedbackModel;
