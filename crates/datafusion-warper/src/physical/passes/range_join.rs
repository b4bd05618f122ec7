//! A range join in place of a nested loop.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use warper_exec::RangeJoinExec;

use super::Finishing;
use crate::operator::Plan;
use crate::options::Decision;
use crate::physical::Statement;
use crate::physical::choose::Sizes;
use crate::plan::{AnnotatedNode, Retry};

/// It cannot spill, so it must surely fit in this share of a finite pool. Arbitrary.
const POOL_SHARE: f64 = 0.25;

pub(super) fn range_join(own: &mut Finishing, node: Plan, position: Option<usize>) -> Result<Plan> {
    let annotation = position.and_then(|at| own.annotations[at].as_mut());
    let range = cheaper_range_join(&node, annotation, own.statement)?;
    own.chose |= range.is_some();
    Ok(range.unwrap_or(node))
}

fn cheaper_range_join(
    node: &Plan,
    annotation: Option<&mut AnnotatedNode>,
    statement: &Statement,
) -> Result<Option<Plan>> {
    let join = node.downcast_ref::<NestedLoopJoinExec>();
    let Some(join) =
        join.filter(|join| statement.choices.range_join && RangeJoinExec::can_replace(join))
    else {
        return Ok(None);
    };
    let sizes = annotation
        .as_ref()
        .and_then(|join| Sizes::new(join, Decision::JoinType));
    if annotation.as_ref().is_some_and(|join| join.kept)
        || !fits(sizes, statement)
        || may_overflow(join, sizes, statement)
    {
        return Ok(None);
    }
    // Where nothing is known, a lookup can lose only a little, and a nested loop any amount.
    if let Some((sizes, annotation)) = sizes.zip(annotation) {
        let (build, probe) = (sizes.build.high(), sizes.probe.high());
        let found = match *join.join_type() == JoinType::Inner || join.join_type().is_outer() {
            true => sizes.output,
            false => probe,
        };
        let range = statement.costs.range_join(build, probe, found);
        let nested_loop = statement.costs.nested_loop(build, probe, found, 0.0);
        if statement.explain.is_some() {
            let [range, nested_loop] = [range, nested_loop].map(|nanos| nanos / 1e6);
            (annotation.reasons).push(format!(
                "cost=[range {range:.2} ms, nested loop {nested_loop:.2} ms]"
            ));
        }
        if range >= nested_loop {
            return Ok(None);
        }
    }
    Ok(Some(Arc::new(RangeJoinExec::try_new(join)?)))
}

/// If it does not after all, DataFusion's plan must be able to take over.
fn fits(sizes: Option<Sizes>, statement: &Statement) -> bool {
    let build = sizes.map(|sizes| sizes.build.high());
    let bytes = build.map(|build| RangeJoinExec::build_bytes(build.rows, build.width));
    !statement.memory.is_limited
        || statement.retry == Retry::Always
            && (bytes.zip(statement.memory.limit))
                .is_some_and(|(bytes, limit)| bytes <= POOL_SHARE * limit as f64)
}

/// It makes one batch of its build side, in which most types of varying length hold at most 2 GiB.
fn may_overflow(join: &NestedLoopJoinExec, sizes: Option<Sizes>, statement: &Statement) -> bool {
    let is_unlimited =
        |of: &DataType| of.is_primitive() || matches!(of, DataType::Utf8View | DataType::Boolean);
    !statement.retry.is_possible()
        && sizes.is_none_or(|sizes| sizes.build.high().bytes() > f64::from(i32::MAX))
        && !(join.left().schema().fields().iter()).all(|field| is_unlimited(field.data_type()))
}
