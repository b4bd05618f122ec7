//! A join that looks its pairs up: by two inequalities, as in `BETWEEN` or the overlap of two
//! periods, by keys beside those, or by the equalities of an `OR`.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | The plan node |
//! | `condition` | Finds what a join's filter lets pairs be looked up by |
//! | `branches` | The keys of each alternative of an `OR` |
//! | `as_of` | Tells when only each row's latest or earliest partners are used |
//! | `index` | Finds the build rows with some keys that satisfy two inequalities |
//! | `indexes` | Chooses the two that the fewest pairs satisfy |
//! | `probe` | One partition's way from its input to its output |

mod as_of;
mod branches;
mod condition;
mod exec;
mod index;
mod indexes;
mod probe;

pub use as_of::AsOf;
pub use condition::Lookups;
pub use exec::RangeJoinExec;
