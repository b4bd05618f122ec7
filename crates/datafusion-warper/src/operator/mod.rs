//! Helpers for writing and inspecting physical operators.
//!
//! Read `wrapper` first, since most of the nodes that this crate adds to a plan are built on it.
//!
//! | File | Job |
//! | --- | --- |
//! | `wrapper` | a trait for nodes that pass the rows of their one input on |
//! | `describe` | says what each operator does with its rows |
//! | `joins` | one view of all join operators, and the choices that were made for each |
//! | `rounds` | starts all of a node's partitions when the first is executed |
//! | `watch` | calls back on each batch of a stream, and at its end |
//! | `spills` | counts a running plan's spills |

mod describe;
mod joins;
mod rounds;
mod spills;
mod watch;
mod wrapper;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
pub(crate) use describe::{Role, is_window, keeps_memory, passes_rows, reads_all_first};
use futures::stream::BoxStream;
pub(crate) use joins::JoinView;
pub use joins::{JoinAlgorithm, JoinChoice, plan_choices};
pub(crate) use rounds::Rounds;
pub(crate) use spills::SpillCounts;
pub(crate) use watch::watched;
pub(crate) use wrapper::{Wrapper, WrapperExec};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The rows that DataFusion's statistics give a node.
pub(crate) fn declared_rows(node: &dyn ExecutionPlan) -> Option<usize> {
    let statistics = StatisticsContext::new().compute(node, &StatisticsArgs::new());
    statistics.ok()?.num_rows.get_value().copied()
}
