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
//! | `choose` | walks the joins, and applies their choices |
//! | `side` | the side that a join builds on |
//! | `algorithm` | broadcast, partitioned, sort-merge or nested loop |
//! | `similarity` | the algorithm of a join on a distance |
//! | `key_filters` | passes joins' keys to the scans that they can shrink |
//! | `range` | a range join in place of a nested loop |
//! | `top_k` | batches in place of a large heap |
//! | `memory` | each join's share of a finite pool |
//! | `order_use` | whose order something relies on |
//! | `spread` | deals a probe side to idle partitions |
//! | `split` | joins that suit a cluster, and how ours pass through its planner |
//! | `guards` | keeps faults of DataFusion's joins from showing |

mod algorithm;
mod choose;
pub(crate) mod guards;
pub(crate) mod key_filters;
mod memory;
mod order_use;
mod positions;
mod range;
mod rules;
mod side;
mod similarity;
mod split;
mod spread;
mod statement;
mod top_k;

pub(crate) use rules::with_our_rules;
pub(crate) use split::{Split, with_stand_ins};
pub(crate) use statement::{Choices, KeyTests, Memory, Statement};
pub(crate) use top_k::MIN_TOP_K;
