//! A join on two inequalities, such as `BETWEEN` or the overlap of two periods.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | The plan node |
//! | `condition` | Finds the inequalities in a join's filter |
//! | `ranks` | Turns their operands into integers in the same order |
//! | `index` | Finds the build rows that satisfy two of them, without trying the others |
//! | `indexes` | Chooses the two that the fewest pairs satisfy |
//! | `probe` | One partition's way from its input to its output |
//! | `rows` | Tests and outputs the rows that were found |

mod condition;
mod exec;
mod index;
mod indexes;
mod probe;
mod ranks;
mod rows;

pub use exec::RangeJoinExec;
