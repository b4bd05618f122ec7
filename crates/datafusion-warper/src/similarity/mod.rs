//! Distance filters and distance joins.
//!
//! | File | Job |
//! | --- | --- |
//! | `describe` | tells distances from other opaque conditions |
//! | `learn` | keeps a model for each column that a distance is measured on |
//! | `choose` | picks each distance join's algorithm and indexed side |

mod choose;
mod describe;
mod learn;

pub(crate) use choose::choose_join;
pub(crate) use describe::{filter, is_safe_distance, residual};
pub(crate) use learn::VectorLearning;
