//! The plain data that passes from one stage to the next.
//!
//! | File | Holds |
//! | --- | --- |
//! | `keys` | the identities of a node, of its rows and of a statement's run time |
//! | `rows` | what is known of a node's rows |
//! | `share` | a filter whose share of rows only its runs show |
//! | `annotation` | what the physical plan is told of a join or a grouping |
//! | `marker` | carries that through DataFusion's physical planner |
//! | `product` | the function by which early grouping multiplies |
//! | `retry` | whether DataFusion's plan can take over from ours |
//! | `needs` | the statistics that planning wished for |
//! | `progress` | what a running plan is expected to do, and has done |
//! | `report` | what an execution showed |

mod annotation;
mod keys;
mod marker;
mod needs;
mod product;
mod progress;
mod report;
mod retry;
mod rows;
mod share;

pub(crate) use annotation::{AnnotatedInput, AnnotatedNode, Change, ChangeKind};
pub(crate) use keys::{NodeId, RowKey, TimingKey};
pub(crate) use marker::{marked, marker_of, unmarked};
pub(crate) use needs::StatisticsNeeded;
pub(crate) use product::{CountOverflow, Product, SUMMED_COUNT};
pub(crate) use progress::{Counts, Expected, Progress};
pub(crate) use report::{NodeRows, PlanEvent, Report};
pub(crate) use retry::Retry;
pub(crate) use rows::{Filtering, KeyMatch, RowEstimate, Scans, Subplan};
pub(crate) use share::{Share, Whole};
