//! Switches off a hash join's dynamic filter where it would prune rows that match.
//!
//! A join matches NaN with NaN, but Parquet's statistics leave NaN out. So the filter is withdrawn
//! if the build side has a NaN key. It is always withdrawn if a key is a list or a struct: the
//! filter's bounds treat a nested NULL as the greatest value, while its comparisons treat it as the
//! least.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::future::lazy;
use futures::{StreamExt, TryFutureExt};

use crate::operator::{Batches, Plan, Wrapper, WrapperExec};
use crate::tables::has_floats;

pub(super) fn guard_nan(node: Plan, is_split: bool) -> Result<Plan> {
    let filter = node.dynamic_expressions_produced().pop();
    let Some((join, filter)) = node.downcast_ref::<HashJoinExec>().zip(filter) else {
        return Ok(node);
    };
    let (schema, keys) = (join.left.schema(), join.on.iter().map(|(key, _)| key));
    let is_nested =
        (keys.clone()).any(|key| key.data_type(&schema).is_ok_and(|key| key.is_nested()));
    let floats = keys.filter(|key| key.data_type(&schema).is_ok_and(|key| has_floats(&key)));
    let watch = FloatKeys {
        keys: floats.cloned().collect(),
        found: Arc::default(),
    };
    if watch.keys.is_empty() && !is_nested {
        return Ok(node);
    }
    let (build, found) = (Arc::clone(&join.left), Arc::clone(&watch.found));
    let (build, withdraw) = match is_split || is_nested {
        true => (build, WithdrawFilter::always(filter)),
        false => (watch.around(build)?, WithdrawFilter { filter, found }),
    };
    let inputs = vec![build, withdraw.around(Arc::clone(&join.right))?];
    replace_children_if_necessary(node, inputs)
}

/// Looks through a build side for NaN keys.
#[derive(Clone, Debug)]
pub(crate) struct FloatKeys {
    keys: Vec<PhysicalExprRef>,
    found: Arc<AtomicBool>,
}

impl Wrapper for FloatKeys {
    const NAME: &'static str = "FloatKeysExec";

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let Self { keys, found } = node.wrapper.clone();
        let watched = node.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            for key in &keys {
                let values = key.evaluate(&batch)?.into_array(batch.num_rows())?;
                found.fetch_or(has_nan(&values)?, SeqCst);
            }
            Ok(batch)
        });
        Ok(watched.boxed())
    }
}

fn has_nan(values: &ArrayRef) -> Result<bool> {
    let values = cast(values, &DataType::Float64)?;
    let mut values = values.as_primitive::<Float64Type>().iter().flatten();
    Ok(values.any(f64::is_nan))
}

/// Sets the join's dynamic filter to `true` if `found` is set, before the probe side starts. It
/// starts the probe side only at the first poll, which comes after the join has published the
/// filter.
#[derive(Clone, Debug)]
pub(crate) struct WithdrawFilter {
    pub filter: PhysicalExprRef,
    found: Arc<AtomicBool>,
}

impl WithdrawFilter {
    /// Withdraws `filter` in any case. This is for a filter that can never be trusted, or whose
    /// build side runs in another process.
    pub fn always(filter: PhysicalExprRef) -> Self {
        let found = Arc::new(true.into());
        Self { filter, found }
    }
}

impl Wrapper for WithdrawFilter {
    const NAME: &'static str = "WithdrawFilterExec";

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (Self { filter, found }, input) = (node.wrapper.clone(), Arc::clone(&node.input));
        let start = lazy(move |_| {
            let filter = filter.downcast_ref::<DynamicFilterPhysicalExpr>();
            if found.load(SeqCst)
                && let Some(filter) = filter
            {
                filter.update(lit(true))?;
            }
            input.execute(partition, context)
        });
        Ok(start.try_flatten_stream().boxed())
    }
}
