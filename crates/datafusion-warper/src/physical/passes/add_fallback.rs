//! Puts a query under `FallbackExec`, which can replace its plan at run time.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use warper_core::fingerprint;

use super::Finishing;
use crate::fallback::{Planned, Retrying, joins_end_first};
use crate::operator::{Plan, Wrapper, plan_choices};
use crate::plan::Retry;

pub(super) fn add_fallback(own: &mut Finishing, query: Plan) -> Result<Plan> {
    let (statement, chose) = (own.statement, own.chose);
    // A cluster merges the partitions, so it sends a row as soon as any partition has one.
    let sent = match statement.split {
        Some(_) => Arc::new(CoalescePartitionsExec::new(Arc::clone(&query))),
        None => Arc::clone(&query),
    };
    if statement.retry == Retry::Always && chose && !joins_end_first(&sent) {
        statement.sends_rows_early.store(true, SeqCst);
    }
    let uses_cache = (statement.fallback.as_ref()).is_some_and(|fallback| fallback.uses_cache);
    let differs = chose || own.replaced || uses_cache;
    let fallback = statement.fallback.as_ref().filter(|fallback| {
        (differs || fallback.allowance.is_some()) && !query.boundedness().is_unbounded()
    });
    let retrying = fallback.map(|fallback| {
        Retrying::new(Arc::new(Planned {
            fallback: Arc::clone(fallback),
            differs,
            choices: (chose && fallback.may_try).then(|| fingerprint(&plan_choices(&query))),
            ordered: own.order_use.of_root,
            expected: std::mem::take(&mut own.expected),
        }))
    });
    match (&statement.split, retrying) {
        (Some(split), retrying) if !split.is_only_shown => split.hand_over(query, retrying),
        (_, Some(retrying)) => retrying.around(query),
        (_, None) => Ok(query),
    }
}
