//! `ORDER BY ... LIMIT` for limits so large that DataFusion's heap is slow.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | The plan node |
//! | `candidates` | Gathers the rows that may be among the first, and halves them now and then |
//! | `cutoff` | The last of the best rows so far, as a filter for further rows |
//! | `select` | Finds that row by quickselect, yielding as it goes |
//! | `zeros` | Leaves keys with -0.0 to DataFusion's heap |

mod candidates;
mod cutoff;
mod exec;
mod select;
mod zeros;

pub use exec::BatchTopKExec;
