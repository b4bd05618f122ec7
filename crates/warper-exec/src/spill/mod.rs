//! A hash join that goes to disk when its build side does not fit.
//!
//! DataFusion's own hash join does all the matching. These files decide what it is fed.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | The plan node |
//! | `run` | Reads the build side, and chooses between memory and disk |
//! | `table` | Runs a hash join within memory that was reserved for it |
//! | `feed` | A leaf that hands streams to a hash join |
//! | `split` | Writes an input to files by the hash of its keys |
//! | `parts` | Joins the files: whole, swapped, split again or in chunks |

mod exec;
mod feed;
mod parts;
mod run;
mod split;
mod table;

pub use exec::{SpillOptions, SpillingJoinExec};
pub use table::build_bytes;
