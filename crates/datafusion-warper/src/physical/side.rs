//! Chooses the build side of a join. The Warper paper calls this decision S3.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use warper_exec::has_narrow_dictionary;

use super::KeyTests;
use super::choice::{Chooser, Sizes};
use crate::cost::{MIN_GAIN, chance_of_none, required_gain};
use crate::operator::{JoinView, Plan};
use crate::plan::{AnnotatedNode, Scans};
use crate::simulation::Decision;

impl Chooser<'_> {
    /// Whether the join should build on its right input instead. `wanted` is the fraction of the
    /// join's rows that a limit asks for.
    pub(super) fn should_swap(
        &self,
        node: &Plan,
        annotation: &mut AnnotatedNode,
        wanted: f64,
    ) -> Result<bool> {
        let Some(sizes) = Sizes::new(annotation, Decision::BuildSide) else {
            return Ok(false);
        };
        let swap = if has_narrow_dictionary(&node.children()[1].schema()) {
            false
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            // A null-aware join, as for `NOT IN`, can be swapped only if it is an anti join.
            let is_anti = matches!(join.join_type, JoinType::LeftAnti | JoinType::RightAnti);
            let may_swap = !join.null_aware || is_anti && join.swap_inputs(join.mode).is_ok();
            join.join_type.supports_swap()
                && may_swap
                && self.hash_join_swaps(join, annotation, sizes, wanted)?
        } else {
            let loops = node.downcast_ref::<NestedLoopJoinExec>();
            (node.is::<CrossJoinExec>()
                || loops.is_some_and(|join| join.join_type().supports_swap()))
                && self.buffers_larger_side(annotation, sizes)
        };
        let Sizes { build, probe, .. } = sizes.swapped(swap);
        self.explain(annotation, || {
            format!(
                "build=[{:.0} rows of {:.0} bytes, not {:.0} of {:.0}]",
                build.likely().rows,
                build.width,
                probe.likely().rows,
                probe.width
            )
        });
        Ok(swap)
    }

    pub(super) fn buffers_larger_side(&self, annotation: &AnnotatedNode, sizes: Sizes) -> bool {
        let [build, probe] = [sizes.build, sizes.probe].map(|side| side.rows * side.width.max(1.0));
        probe * required_gain(annotation.output.blind) < build
    }

    /// The expected work that the current sides save if the build side turns out empty. DataFusion
    /// then never runs the probe side. After a swap, the groupings and windows in that side would
    /// always run.
    fn spared_by_empty_build(&self, join: &HashJoinExec, annotation: &AnnotatedNode) -> f64 {
        let (build, probe) = (&annotation.inputs[0], &annotation.inputs[1]);
        match build.estimate_for(Decision::BuildSide) {
            Some(rows) if join.join_type.empty_build_side_produces_empty_result() => {
                // `scans.rows` discounts a table in memory, while `filtering.rows` is the table's
                // full size.
                let scanned = build.scans.rows.max(build.scans.filtering.rows);
                chance_of_none(rows, scanned) * self.statement.costs.blocking(probe.scans)
            }
            _ => 0.0,
        }
    }

    fn hash_join_swaps(
        &self,
        join: &HashJoinExec,
        annotation: &AnnotatedNode,
        sizes: Sizes,
        wanted: f64,
    ) -> Result<bool> {
        let costs = self.statement.costs;
        let sends_keys =
            self.statement.choices.key_tests == KeyTests::Always && !annotation.output.blind;
        let [(join_now, scans_now), (join_swapped, scans_swapped)] = [false, true].map(|swap| {
            let join_type = if swap {
                join.join_type.swap()
            } else {
                join.join_type
            };
            let emits_last = matches!(
                join_type,
                JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
            );
            let wanted = if emits_last { 1.0 } else { wanted };
            let [build, probe] = [swap, !swap].map(|right| &annotation.inputs[usize::from(right)]);
            let (_, is_filtered) = join_type.on_lr_is_preserved();
            let scans = Scans {
                skippable: if is_filtered {
                    probe.scans.skippable
                } else {
                    0.0
                },
                ..probe.scans
            };
            let saved = match probe.keys.matched {
                Some(share) if is_filtered && sends_keys => {
                    costs.going_first_gain(scans.filtering, share)
                }
                _ => 0.0,
            };
            let sizes = sizes.swapped(swap).cut_to(wanted);
            let joining = match self.may_broadcast(join.join_type, swap) {
                true => costs.hash_join(sizes.build, sizes.probe, sizes.output),
                false => costs.partitioned(sizes.build, sizes.probe, sizes.output),
            };
            (
                joining,
                costs.scans(build.scans, scans, wanted) - wanted * saved,
            )
        });
        let scans_swapped = scans_swapped + self.spared_by_empty_build(join, annotation);
        if annotation.output.blind {
            return Ok(join_swapped * required_gain(true) + scans_swapped < join_now + scans_now);
        }
        let is_close = |a: f64, b: f64| a.max(b) <= MIN_GAIN * a.min(b);
        if !self.statement.memory.is_limited
            && is_close(sizes.build.table_bytes(), sizes.probe.table_bytes())
            && is_close(join_now + scans_now, join_swapped + scans_swapped)
            && let [left, right] = [has_join(&join.left)?, has_join(&join.right)?]
            && left != right
        {
            // If the costs are close, build on the side that contains a join. The other side's scan
            // can then be pruned, and a join's output has equal keys next to each other.
            return Ok(right);
        }
        Ok(join_swapped + scans_swapped < join_now + scans_now)
    }
}

fn has_join(side: &Plan) -> Result<bool> {
    side.exists(|node| Ok(JoinView::of(node.as_ref()).is_some()))
}
