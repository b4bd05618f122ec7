use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExecBuilder;
use serde::{Deserialize, Serialize};

use crate::{
    AsOf, BatchTopKExec, Nearest, RangeJoinExec, SimilarityJoinExec, SimilarityOptions,
    SortedWindowExec, SpillOptions, SpillingJoinExec,
};

type Plan = Arc<dyn ExecutionPlan>;

/// The settings that turn one of DataFusion's operators back into Warper's. They let Warper's
/// operator pass through code that knows only DataFusion's, such as a codec or a cluster's planner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StandIn {
    /// Replaces a hash join.
    SpillingJoin(SpillOptions),
    /// Replaces a nested loop join on a distance.
    SimilarityJoin(SimilarityOptions, Option<Nearest>),
    /// Replaces a nested loop join on ranges or keys.
    RangeJoin(Option<AsOf>),
    /// Replaces a sort with a limit.
    BatchTopK,
    /// Replaces a window over sorted rows.
    SortedWindow,
}

impl StandIn {
    /// If `node` is one of Warper's operators, returns the `StandIn` that restores it, and
    /// DataFusion's equivalent operator on the same inputs.
    pub fn of(node: &dyn ExecutionPlan) -> Result<Option<(Self, Plan)>> {
        let copy =
            |join| Result::<Plan>::Ok(Arc::new(NestedLoopJoinExecBuilder::from(join).build()?));
        Ok(Some(
            if let Some(own) = node.downcast_ref::<SpillingJoinExec>() {
                (
                    Self::SpillingJoin(own.options()),
                    own.join().builder().build_exec()?,
                )
            } else if let Some(own) = node.downcast_ref::<SimilarityJoinExec>() {
                (
                    Self::SimilarityJoin(own.options(), own.nearest()),
                    copy(own.join())?,
                )
            } else if let Some(own) = node.downcast_ref::<RangeJoinExec>() {
                (Self::RangeJoin(own.as_of()), copy(own.join())?)
            } else if let Some(own) = node.downcast_ref::<BatchTopKExec>() {
                (Self::BatchTopK, Arc::clone(own.sort()) as _)
            } else if let Some(own) = node.downcast_ref::<SortedWindowExec>() {
                (Self::SortedWindow, Arc::clone(own.window()) as _)
            } else {
                return Ok(None);
            },
        ))
    }

    /// Restores Warper's operator in place of DataFusion's operator `stock`. If that is not
    /// possible, returns `stock`, which gives the same rows. `apart` is passed to
    /// [`SimilarityJoinExec::with_partitions_apart`].
    pub fn replace(self, stock: Plan, apart: bool) -> Plan {
        self.operator(&stock, apart).unwrap_or(stock)
    }

    fn operator(self, stock: &Plan, apart: bool) -> Option<Plan> {
        Some(match self {
            Self::SpillingJoin(options) => {
                Arc::new(SpillingJoinExec::try_new(stock.downcast_ref()?, options).ok()?)
            }
            Self::SimilarityJoin(options, nearest) => {
                let join =
                    SimilarityJoinExec::try_new_nearest(stock.downcast_ref()?, nearest, options);
                Arc::new(join.ok()?.with_partitions_apart(apart))
            }
            Self::RangeJoin(as_of) => {
                Arc::new(RangeJoinExec::try_new_as_of(stock.downcast_ref()?, as_of).ok()?)
            }
            Self::SortedWindow => Arc::new(SortedWindowExec::try_new(stock.downcast_ref()?).ok()?),
            Self::BatchTopK => {
                let sort = (Arc::clone(stock) as Arc<dyn Any + Send + Sync>).downcast();
                Arc::new(BatchTopKExec::try_new(sort.ok()?).ok()?)
            }
        })
    }
}
