//! Chooses the range join, which looks its pairs up in an index. It serves range conditions, an
//! `OR` of equalities, and as-of joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use warper_exec::{AsOf, Lookups, RangeJoinExec, Wanted};

use super::Statement;
use super::choice::{Choice, Chooser, Sizes};
use super::similarity::as_nested_loop;
use crate::cost::{Lookup, required_gain};
use crate::operator::{JoinAlgorithm, Plan};
use crate::plan::{AnnotatedNode, Retry};
use crate::simulation::Decision;

/// A range join cannot spill, so even its upper bound must fit in this fraction of a finite pool.
/// Arbitrary.
const POOL_SHARE: f64 = 0.25;

impl Chooser<'_> {
    /// Chooses a range join if that is cheaper than `choice`. Only hash joins and as-of joins are
    /// replaced here. Other nested loops are replaced by the last rule, so that DataFusion's rules
    /// can still push work into them.
    ///
    /// `wanted` is the fraction of the join's rows that a limit asks for.
    pub(super) fn lookup_join(
        &self,
        node: &Plan,
        annotation: &mut AnnotatedNode,
        choice: Choice,
        (wanted, used): (f64, &Wanted),
    ) -> Result<Option<Choice>> {
        let hash_join = node.downcast_ref::<HashJoinExec>();
        let may_gain = hash_join.map_or(used.is_ranking(), |join| join.filter.is_some());
        if !may_gain || !self.statement.choices.range_join || self.statement.split.is_some() {
            return Ok(None);
        }
        let sizes = Sizes::new(annotation, Decision::JoinType);
        let Some((join, sizes)) = as_nested_loop(node).zip(sizes) else {
            return Ok(None);
        };
        let keys = annotation.inputs.iter().filter_map(|own| own.keys.distinct);
        let Some(keys) = hash_join.map_or(Some(1.0), |_| keys.reduce(f64::max)) else {
            return Ok(None);
        };
        let as_of = AsOf::of(&join, used).map(|(own, side)| (Some(own), side == JoinSide::Right));
        let ways = as_of
            .into_iter()
            .chain(hash_join.map(|_| (None, choice.swap)));
        for (as_of, swap) in ways.filter(|(_, swap)| !swap || self.may_swap()) {
            let swapped = swap.then(|| join.swap_inputs()).transpose()?;
            let join = swapped.as_ref().and_then(loop_in).unwrap_or(&join);
            let Some(lookups) = RangeJoinExec::lookups(join, as_of) else {
                continue;
            };
            let sizes = sizes.swapped(swap).cut_to(wanted);
            let finds_fewer = as_of.is_some() || lookups.beats_hashing();
            if !finds_fewer || !has_room(join, lookups, Some(sizes), self.statement) {
                continue;
            }
            let (costs, mut lookup) = (self.statement.costs, describe(join, lookups, sizes, keys));
            if let Some(as_of) = as_of {
                let first = sizes.probe.times(as_of.count as f64).rows;
                lookup.found = lookup
                    .found
                    .times((first / lookup.found.rows.max(1.0)).min(1.0));
            }
            let Sizes {
                build,
                probe,
                output,
            } = sizes;
            let stock = match hash_join {
                Some(_) => costs.filtered_hash_join(build, probe, output, keys),
                None => costs.nested_loop(build, probe, output, 0.0),
            };
            let range = costs.range_join(lookup);
            if range * required_gain(annotation.output.blind) < stock {
                let ways = [(JoinAlgorithm::Range, range), (choice.algorithm, stock)];
                self.explain_costs(annotation, ways);
                if as_of.is_some() {
                    annotation
                        .output
                        .scale(lookup.found.rows / output.rows.max(1.0));
                }
                return Ok(Some(Choice {
                    swap,
                    algorithm: JoinAlgorithm::Range,
                    nearest: None,
                    as_of,
                }));
            }
        }
        Ok(None)
    }
}

/// Turns `join` into a range join. It must be a nested loop whose sides are already swapped as
/// `choice` says.
pub(super) fn as_range_join(join: Plan, choice: Choice) -> Result<Plan> {
    Ok(match join.downcast_ref() {
        Some(join) => Arc::new(RangeJoinExec::try_new_as_of(join, choice.as_of)?),
        None => join,
    })
}

/// The nested loop in `plan`. A swap may have put it under a projection.
fn loop_in(plan: &Plan) -> Option<&NestedLoopJoinExec> {
    plan.downcast_ref()
        .or_else(|| plan.children()[0].downcast_ref())
}

/// Describes the range join for `join` to the cost model. `keys` is the number of distinct values
/// of its equality keys.
pub(super) fn describe(
    join: &NestedLoopJoinExec,
    lookups: Lookups,
    sizes: Sizes,
    keys: f64,
) -> Lookup {
    let gives_pairs = *join.join_type() == JoinType::Inner || join.join_type().is_outer();
    Lookup {
        build: sizes.build,
        probe: sizes.probe,
        found: if gives_pairs {
            sizes.output
        } else {
            sizes.probe
        },
        keys,
        branches: lookups.branches,
    }
}

/// Whether the range join is safe in memory. Under a finite pool it must be expected to fit, and
/// the statement must be retryable in case it does not.
pub(super) fn has_room(
    join: &NestedLoopJoinExec,
    lookups: Lookups,
    sizes: Option<Sizes>,
    statement: &Statement,
) -> bool {
    let build = sizes.map(|sizes| sizes.build.high());
    let bytes = build.map(|own| RangeJoinExec::build_bytes(own.rows, own.width, lookups.branches));
    let fits = !statement.memory.is_limited
        || statement.retry == Retry::Always
            && (bytes.zip(statement.memory.limit))
                .is_some_and(|(bytes, limit)| bytes <= POOL_SHARE * limit as f64);
    // The range join concatenates its build side into one `RecordBatch`, in which a column of most
    // variable-length types holds at most 2 GiB.
    let is_unlimited =
        |of: &DataType| of.is_primitive() || matches!(of, DataType::Utf8View | DataType::Boolean);
    let may_overflow = !statement.retry.is_possible()
        && build.is_none_or(|build| build.bytes() > f64::from(i32::MAX))
        && !(join.left().schema().fields().iter()).all(|field| is_unlimited(field.data_type()));
    fits && !may_overflow
}
