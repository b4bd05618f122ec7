//! A join that finds its pairs through an index, in place of a nested loop. It looks them up by two
//! inequalities, as in `BETWEEN` or the overlap of two periods, by equal keys along with those, or
//! by the equalities under an `OR`.
//!
//! | File | Job |
//! | --- | --- |
//! | `exec` | The plan node |
//! | `condition` | Finds the parts of a join's filter that an index can serve |
//! | `branches` | The keys of each alternative of an `OR` |
//! | `as_of` | Tells when only each row's latest or earliest matches are used |
//! | `index` | Finds the build rows that have given keys and satisfy two inequalities |
//! | `indexes` | Chooses the two inequalities that the fewest pairs satisfy |
//! | `probe` | Joins one partition of the probe side |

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
