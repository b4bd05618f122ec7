//! A model that reads no data: it learns from the row counts of queries that have run.
//!
//! The logarithm of a sub-plan's rows is written as a *formula*: a sum of parts with unknown
//! weights, which are fitted to the counts. `docs/feedback.md` describes the method. These files
//! use some terms of their own:
//!
//! - A *count* is one sub-plan with the rows that it gave.
//! - A *subject* is what a condition is about: its table, columns and form, without its literals.
//! - An *axis* divides a column into *cells*, and the model learns each cell's share of the rows.
//! - A *layer* is a set of weights that shifts those shares. A *tilt* is a layer that applies under
//!   a join, or after a change to the data.
//! - A *clause* is a range or set filter, and its *drop* is its negated log selectivity.
//! - A *name* is a `FeatureId`, the hash that identifies a weight.
//!
//! Read `learner` first, and then `formula`, `fit` and `predictor`.
//!
//! | File | Job |
//! | --- | --- |
//! | `learner`, `model` | The public types |
//! | `history` | The counts and table sizes, which are all that is stored |
//! | `vocabulary`, `condition`, `axis`, `domains` | The tables, columns and keys in those counts |
//! | `formula`, `joins`, `parts`, `priors`, `feature_id` | A query's formula |
//! | `fit`, `minimize` | Finding the weights |
//! | `predictor` | A sub-plan's estimate and its uncertainty |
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
