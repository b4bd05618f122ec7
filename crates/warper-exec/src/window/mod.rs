//! Window functions.
//!
//! | File | Job |
//! | --- | --- |
//! | `first_rows` | The node that spares a rank the rows that cannot be among the first |
//! | `leaders` | Holds the rows that are among the first of their groups so far |
//! | `sorted` | The node that computes windows over whole batches of sorted rows |
//! | `functions` | The functions that it computes |

mod first_rows;
mod functions;
mod leaders;
mod sorted;

pub use first_rows::FirstRowsExec;
pub use sorted::SortedWindowExec;
