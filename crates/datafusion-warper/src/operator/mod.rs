//! What Warper's small physical nodes are made from.
//!
//! | File | Job |
//! | --- | --- |
//! | `wrapper` | a node that passes its one input on |
//! | `rounds` | starts all of a node's partitions when the first is asked for |
//! | `joins` | what all joins have in common, and the choices made for each |

mod joins;
mod rounds;
mod wrapper;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
pub(crate) use joins::JoinView;
pub use joins::{JoinAlgorithm, JoinChoice, plan_choices};
pub(crate) use rounds::Rounds;
pub(crate) use wrapper::{Wrapper, WrapperExec};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;
