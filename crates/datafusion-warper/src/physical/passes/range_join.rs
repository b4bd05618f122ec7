//! A range join in place of a nested loop.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use warper_exec::RangeJoinExec;

use super::Finishing;
use crate::operator::Plan;
use crate::physical::Statement;
use crate::physical::choice::Sizes;
use crate::physical::lookup::{describe, has_room};
use crate::plan::AnnotatedNode;
use crate::simulation::Decision;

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
    if !statement.choices.range_join {
        return Ok(None);
    }
    let join = node.downcast_ref::<NestedLoopJoinExec>();
    let Some((join, lookups)) = join.zip(
        join.and_then(|own| RangeJoinExec::lookups(own, None))
            .filter(|own| own.beats_hashing()),
    ) else {
        return Ok(None);
    };
    let sizes = annotation
        .as_ref()
        .and_then(|join| Sizes::new(join, Decision::JoinType));
    if annotation.as_ref().is_some_and(|join| join.kept)
        || !has_room(join, lookups, sizes, statement)
    {
        return Ok(None);
    }
    // Without estimates, the range join is always used. It can waste only a little time, while a
    // nested loop can waste any amount.
    if let Some((mut sizes, annotation)) = sizes.zip(annotation) {
        (sizes.build, sizes.probe) = (sizes.build.high(), sizes.probe.high());
        let keys = if lookups.is_bounded {
            1.0
        } else {
            sizes.build.rows
        };
        let lookup = describe(join, lookups, sizes, keys);
        let range = statement.costs.range_join(lookup);
        let nested_loop = statement.costs.nested_loop(
            sizes.build,
            sizes.probe,
            lookup.found,
            lookups.branches as f64,
        );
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
