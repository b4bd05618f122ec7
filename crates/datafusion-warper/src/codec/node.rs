use std::sync::Arc;

use datafusion::common::{Result, not_impl_err, plan_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use serde::{Deserialize, Serialize};
use warper_core::Estimate;
use warper_exec::{FirstRowsExec, NearestRowsExec, StandIn};

use super::only;
use super::template::Templates;
use crate::fallback::Retrying;
use crate::observe::{Estimated, Gather};
use crate::operator::{Plan, Wrapper};
use crate::physical::guards::buffers::TrimBuffers;
use crate::physical::guards::early_limit::LimitBarrier;
use crate::physical::guards::inlining::FilterBarrier;
use crate::physical::guards::nan::{FloatKeys, WithdrawFilter};
use crate::physical::guards::order::{KeyOrder, Unordered};
use crate::physical::guards::reserve::MergeReserve;
use crate::physical::guards::rollup::RolledUp;
use crate::physical::guards::waiting::StartAll;
use crate::physical::key_filters::exchange::{AwaitKeys, SendKeys};

/// One of Warper's nodes, without its inputs. Each `Vec<u8>` is a *template*: an encoded DataFusion
/// node that carries this node's expressions.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Node {
    StandIn(StandIn, Vec<u8>),
    /// The row count, and a `SortExec` template that carries the sort expression.
    NearestRows(usize, Vec<u8>),
    Estimate(Option<Estimate>),
    Unordered,
    KeyOrder,
    RolledUp,
    StartAll,
    MergeReserve(usize),
    /// A `FilterExec` template, whose predicate is the dynamic filter to withdraw.
    WithdrawFilter(Vec<u8>),
    Idle(Idle),
    TrimBuffers,
}

/// A node that does nothing, in place of the named node, which works only in the process that
/// planned it. It keeps the plan's shape, which a cluster uses to match metrics with nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Idle(String);

impl Wrapper for Idle {
    const NAME: &'static str = "IdleExec";

    fn details(&self) -> Vec<String> {
        vec![format!("was={}", self.0)]
    }
}

fn own<W: Wrapper>(node: &Plan) -> Option<&W> {
    Some(&W::of(node.as_ref())?.wrapper)
}

impl Node {
    pub fn of(node: &Plan, templates: Templates) -> Result<Self> {
        let stays_behind = own::<Retrying>(node).is_some()
            || own::<FilterBarrier>(node).is_some()
            || own::<LimitBarrier>(node).is_some()
            || own::<Gather>(node).is_some()
            || own::<SendKeys>(node).is_some()
            || own::<AwaitKeys>(node).is_some()
            || own::<FloatKeys>(node).is_some()
            || node.is::<FirstRowsExec>();
        let input = || only(&node.children()).map(|input| Arc::clone(input));
        Ok(if let Some((own, stock)) = StandIn::of(node.as_ref())? {
            Self::StandIn(own, templates.encode(stock)?)
        } else if let Some(nearest) = node.downcast_ref::<NearestRowsExec>() {
            let sort = SortExec::new([nearest.order().clone()].into(), input()?);
            Self::NearestRows(nearest.count(), templates.encode(Arc::new(sort))?)
        } else if let Some(counter) = own::<Estimated>(node) {
            Self::Estimate(counter.rows.estimate)
        } else if own::<Unordered>(node).is_some() {
            Self::Unordered
        } else if own::<KeyOrder>(node).is_some() {
            Self::KeyOrder
        } else if own::<RolledUp>(node).is_some() {
            Self::RolledUp
        } else if own::<TrimBuffers>(node).is_some() {
            Self::TrimBuffers
        } else if own::<StartAll>(node).is_some() {
            Self::StartAll
        } else if let Some(MergeReserve(bytes)) = own(node) {
            Self::MergeReserve(*bytes)
        } else if let Some(withdraw) = own::<WithdrawFilter>(node) {
            let filter = FilterExec::try_new(Arc::clone(&withdraw.filter), input()?)?;
            Self::WithdrawFilter(templates.encode(Arc::new(filter))?)
        } else if let Some(idle) = own::<Idle>(node) {
            Self::Idle(idle.clone())
        } else if stays_behind {
            Self::Idle(Idle(node.name().into()))
        } else {
            return not_impl_err!("{} is not a node of Warper's", node.name());
        })
    }

    /// Builds the decoded node on top of `inputs`. If `apart` is set, its partitions may run in
    /// different processes, and must not rely on each other.
    pub fn above(
        self,
        inputs: &[Plan],
        apart: bool,
        templates: Templates,
        context: &TaskContext,
    ) -> Result<Plan> {
        let input = || only(inputs).cloned();
        match self {
            Self::StandIn(own, stock) => {
                let stock = templates.decode(&stock, context)?;
                Ok(own.replace(
                    replace_children_if_necessary(stock, inputs.to_vec())?,
                    apart,
                ))
            }
            Self::NearestRows(count, sort) => {
                let sort = templates.decode(&sort, context)?;
                let order = expected::<SortExec>(&sort)?.expr().first();
                Ok(Arc::new(NearestRowsExec::try_new(input()?, order, count)?))
            }
            Self::Estimate(estimate) => Estimated::remote(estimate).around(input()?),
            Self::Unordered => Unordered.around(input()?),
            Self::KeyOrder => KeyOrder.around(input()?),
            Self::RolledUp => RolledUp.around(input()?),
            Self::TrimBuffers => TrimBuffers.around(input()?),
            Self::StartAll => StartAll::default().around(input()?),
            Self::MergeReserve(bytes) => MergeReserve(bytes).around(input()?),
            Self::WithdrawFilter(filter) => {
                let filter = templates.decode(&filter, context)?;
                let filter = Arc::clone(expected::<FilterExec>(&filter)?.predicate());
                WithdrawFilter::always(filter).around(input()?)
            }
            Self::Idle(idle) => idle.around(input()?),
        }
    }
}

fn expected<T: ExecutionPlan>(template: &Plan) -> Result<&T> {
    let damaged = || plan_datafusion_err!("a node of Warper's holds a stray {}", template.name());
    template.downcast_ref().ok_or_else(damaged)
}
