//! Operators that speed up window functions.
//!
//! | File | Job |
//! | --- | --- |
//! | `first_rows` | The node that drops rows that cannot rank among the first of their group |
//! | `leaders` | That node's state: the rows that are among the first so far |
//! | `sorted` | The node that computes windows over whole batches of sorted rows |
//! | `functions` | The window functions that `sorted` computes |

mod first_rows;
mod functions;
mod leaders;
mod sorted;

pub use first_rows::FirstRowsExec;
pub use sorted::SortedWindowExec;
