//! A hash join that goes to disk when its build side does not fit.
//!
//! DataFusion's own hash join does all the matching. These files decide what it is fed.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec`, `options` | The plan node |
//! | `run` | Reads the build side, and chooses between memory and disk |
//! | `need` | The memory that a hash table takes |
//! | `prepaid` | Runs a hash join within memory that was reserved for it |
//! | `on_disk` | One partition's way from its inputs, through files, to its output |
//! | `layout` | The columns that are stored |
//! | `split` | Writes an input to files by the hash of its keys |
//! | `parts` | Joins the files: whole, swapped, split again or in chunks |
//! | `not_in` | What NULLs mean for `NOT IN`, which no one part can tell |
//! | `merge` | Restores the probe side's order |

mod exec;
mod layout;
mod merge;
mod need;
mod not_in;
mod on_disk;
mod options;
mod parts;
mod prepaid;
mod run;
mod split;

pub use exec::SpillingJoinExec;
pub use layout::tracks_build_rows;
pub use need::build_bytes;
pub use options::SpillOptions;
