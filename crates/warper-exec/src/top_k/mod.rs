//! The first rows in an order, where they are too many for a heap.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | The plan node |
//! | `candidates` | Gathers the rows that may be among the first, and halves them now and then |
//! | `cutoff` | The last row that is known to be good enough, as a filter |
//! | `select` | Finds that row, with pauses |
//! | `zeros` | Leaves keys with -0.0 to DataFusion's heap |

mod candidates;
mod cutoff;
mod exec;
mod select;
mod zeros;

pub use exec::BatchTopKExec;
