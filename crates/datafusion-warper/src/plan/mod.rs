//! The plain data that passes from one stage of planning to the next.
//!
//! Read `keys`, `rows` and `annotation` first, since most other modules use their types.
//!
//! | File | Holds |
//! | --- | --- |
//! | `keys` | the keys that identify a node, the rows of a node, and a timed statement |
//! | `rows` | the row estimate of a node, and the other facts that planning needs about it |
//! | `annotation` | the estimates of a join or a grouping, as the physical rules get them |
//! | `marker` | the filter that carries an annotation through DataFusion's physical planner |
//! | `share` | a filter that cannot run on a sample, so its selectivity is learned from runs |
//! | `product` | the function that early grouping uses to multiply values by row counts |
//! | `retry` | whether DataFusion's plan can take over if Warper's plan fails |
//! | `needs` | the statistics that planning would like to have for a statement |
//! | `progress` | the expected and the actual row counts of a running plan |
//! | `report` | the row counts and events of one execution, for the learning thread |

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
