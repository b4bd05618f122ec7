//! The physical optimizer rules, which decide how each join runs.
//!
//! | Rule | Place | Job |
//! | --- | --- | --- |
//! | `warper_attach` | first | turns the logical plan's markers into nodes that change no statistic |
//! | `warper_joins` | after `join_selection` | chooses side and algorithm; removes those nodes |
//! | `warper_finish` | last | divides the memory pool, and adds guards, counters and the fallback |
//!
//! Start with `rules`, then read `choose` for the second rule and `passes` for the third.
//!
//! | File | Job |
//! | --- | --- |
//! | `rules` | defines the three rules |
//! | `statement` | what the rules know of the statement, carried by a node at the root |
//! | `positions` | stores the joins' annotations while DataFusion's other rules run |
//! | `choice` | the types that say how one join is to run |
//! | `choose` | walks the joins, and makes and applies the choice for each |
//! | `side` | chooses the build side |
//! | `algorithm` | chooses among broadcast, partitioned, sort-merge and nested-loop joins |
//! | `similarity` | chooses the algorithm of a join on a distance |
//! | `lookup` | chooses range and as-of joins |
//! | `first_rows` | drops rows before the sort of a rank, if only the first ranks are used |
//! | `passes` | the steps of the last rule |
//! | `key_filters` | passes a join's build-side keys to the scans below its probe side |
//! | `order_use` | finds the joins whose output order a node above relies on |
//! | `cluster_joins` | limits sides and algorithms to those that are correct on a cluster |
//! | `split` | takes Warper's join operators through a cluster's planner |
//! | `guards` | works around known faults of DataFusion's operators |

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
