//! Makes each join's decisions in the physical plan.
//!
//! | Rule | Place | Job |
//! | --- | --- | --- |
//! | `warper_attach` | first | turns the logical plan's markers into nodes that change no statistic |
//! | `warper_joins` | after `join_selection` | chooses side and algorithm, and takes those nodes out |
//! | `warper_finish` | last | shares memory, adds guards and counters, and the fallback |
//!
//! | File | Job |
//! | --- | --- |
//! | `rules` | those three |
//! | `statement` | what the rules know of the statement, carried at its root |
//! | `positions` | keeps annotations by position while DataFusion's other rules run |
//! | `choice` | how one join is to run |
//! | `choose` | walks the joins, and applies their choices |
//! | `side` | the side that a join builds on |
//! | `algorithm` | broadcast, partitioned, sort-merge or nested loop |
//! | `similarity` | the algorithm of a join on a distance |
//! | `lookup` | range and as-of joins |
//! | `first_rows` | drops rows below a rank |
//! | `key_filters` | passes joins' keys to the scans that they can shrink |
//! | `passes` | the steps of the last rule |
//! | `order_use` | whose order something relies on |
//! | `cluster_joins` | the sides and algorithms that suit a cluster |
//! | `split` | takes our joins through a cluster's planner |
//! | `guards` | keeps faults of DataFusion's joins from showing |

mod algorithm;
mod choice;
mod choose;
mod cluster_joins;
mod first_rows;
pub(crate) mod guards;
pub(crate) mod key_filters;
mod lookup;
mod order_use;
mod passes;
mod positions;
mod rules;
mod side;
mod similarity;
mod split;
mod statement;

pub(crate) use passes::MIN_TOP_K;
pub(crate) use rules::with_our_rules;
pub(crate) use split::{Split, with_stand_ins};
pub(crate) use statement::{Choices, KeyTests, Memory, Statement};
