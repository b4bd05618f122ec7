//! The build side and the join type: S3 and S2 in the Warper paper.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerContext;
use datafusion::physical_optimizer::optimizer::with_statistics_context;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::statistics::StatisticsArgs;
use itertools::Itertools;
use warper_core::Estimate;
use warper_exec::build_bytes;

use super::choices::JoinView;
use super::estimate_exec::Role;
use super::{EstimateExec, JoinAlgorithm, Planning, algorithms};
use crate::Decision;
use crate::analyse::Note;
use crate::cost::{CostModel, MIN_GAIN, Size};

/// What the statistics providers say of one input of a join.
pub(crate) struct Input {
    note: Note,
    exact_rows: Option<f64>,
}

impl Input {
    pub fn read(
        input: &Arc<dyn ExecutionPlan>,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Self> {
        let statistics = with_statistics_context(context, |statistics| {
            statistics.compute_extended_arc(input, &StatisticsArgs::new())
        })?;
        Ok(Self {
            note: statistics
                .get_extension::<Note>()
                .cloned()
                .unwrap_or_default(),
            exact_rows: match statistics.base().num_rows {
                Precision::Exact(rows) => Some(rows as f64),
                _ => None,
            },
        })
    }

    /// The size by one figure of the estimate, such as its upper bound.
    pub fn size(&self, decision: Decision, figure: fn(Estimate) -> f64) -> Option<Size> {
        let estimated = || self.note.estimate_for(decision).map(figure);
        Some(Size {
            rows: self.exact_rows.or_else(estimated)?,
            width: self.note.width,
        })
    }
}

struct Sizes {
    build: Size,
    probe: Size,
    output: Size,
}

impl Sizes {
    fn new([build, probe]: &[Input; 2], output: &Note, decision: Decision) -> Option<Self> {
        Some(Self {
            build: build.size(decision, |estimate| estimate.rows)?,
            probe: probe.size(decision, |estimate| estimate.rows)?,
            output: Size {
                rows: output.estimate_for(decision).map_or(0.0, |e| e.rows),
                width: output.width,
            },
        })
    }
}

pub(super) fn decide(
    node: Arc<dyn ExecutionPlan>,
    planning: &Planning,
    context: &dyn PhysicalOptimizerContext,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some((join, (_, landmark))) =
        (node.downcast_ref::<HashJoinExec>()).zip(EstimateExec::inputs_of(node.as_ref()))
    else {
        return Ok(Transformed::no(node));
    };
    let is_fixed = join.null_aware
        || join.properties().boundedness.is_unbounded()
        || !join.dynamic_expressions_produced().is_empty();
    if is_fixed {
        return Ok(Transformed::no(node));
    }
    let config = context.config_options();
    let costs = CostModel::new(config.execution.target_partitions);
    let mut inputs = [
        Input::read(&join.left, context)?,
        Input::read(&join.right, context)?,
    ];
    let mut reasons = Vec::new();

    let mut swap = false;
    if planning.choose_build_side
        && config.optimizer.join_reordering
        && join.join_type.supports_swap()
        && let Some(sizes) = Sizes::new(&inputs, &landmark.output, Decision::BuildSide)
    {
        let tie = match planning.memory_limit {
            None => breaks_tie(join, &sizes)?,
            Some(_) => None,
        };
        swap = tie.unwrap_or_else(|| builds_on_wrong_side(&sizes, costs, planning.memory_limit));
        let (build, probe) = if swap {
            (sizes.probe, sizes.build)
        } else {
            (sizes.build, sizes.probe)
        };
        reasons.extend(planning.explain.then(|| {
            format!(
                "build=[{:.0} rows of {:.0} bytes, not {:.0} of {:.0}]",
                build.rows, build.width, probe.rows, probe.width
            )
        }));
    }
    if swap {
        inputs.reverse();
    }

    let mut algorithm = JoinAlgorithm::of_mode(join.mode);
    if planning.choose_join_type
        && let Some(sizes) = Sizes::new(&inputs, &landmark.output, Decision::JoinType)
    {
        let may_partition =
            config.execution.target_partitions > 1 && config.optimizer.repartition_joins;
        let Sizes {
            build,
            probe,
            output,
        } = sizes;
        let mut candidates = vec![(
            JoinAlgorithm::BroadcastHash,
            costs.broadcast(build, probe, output),
        )];
        if may_partition {
            candidates.push((
                JoinAlgorithm::PartitionedHash,
                costs.partitioned(build, probe, output),
            ));
        }
        // Only a hash join is sure to finish in a finite pool.
        if planning.memory_limit.is_none() && algorithms::is_plain_inner(join) {
            let sorted = algorithms::sorted_inputs(join)?;
            let (left, right) = if swap { (probe, build) } else { (build, probe) };
            candidates.push((
                JoinAlgorithm::SortMerge,
                costs.sort_merge([left, right], sorted, output),
            ));
            // A nested loop on an underestimate would never end, so it needs a true count.
            if inputs[0].exact_rows.is_some() && !algorithms::may_prune(&node)? {
                candidates.push((
                    JoinAlgorithm::NestedLoop,
                    costs.nested_loop(build, probe, output),
                ));
            }
        }
        candidates.sort_by(|a, b| a.1.total_cmp(&b.1));
        algorithm = candidates[0].0;
        reasons.extend(planning.explain.then(|| {
            let costs = candidates
                .iter()
                .map(|(algorithm, cost)| format!("{algorithm} {:.2} ms", cost / 1e6));
            format!("cost=[{}]", costs.format(" < "))
        }));
    }

    let node = with_reasons(node, reasons)?;
    let Some(join) = node.downcast_ref::<HashJoinExec>() else {
        return Ok(Transformed::yes(node));
    };
    let mode = match algorithm {
        JoinAlgorithm::SortMerge => return algorithms::sort_merge(join).map(Transformed::yes),
        JoinAlgorithm::NestedLoop => {
            return algorithms::nested_loop(join, swap).map(Transformed::yes);
        }
        JoinAlgorithm::PartitionedHash => PartitionMode::Partitioned,
        _ => PartitionMode::CollectLeft,
    };
    Ok(Transformed::yes(match swap {
        true => join.swap_inputs(mode)?,
        false if mode == join.mode => node,
        false => join.builder().with_partition_mode(mode).build_exec()?,
    }))
}

/// Whether to swap, if the sides are about as large and only one is a join. That one is built on:
/// the other's scan can then be pruned, and a join's output has equal keys side by side.
fn breaks_tie(join: &HashJoinExec, sizes: &Sizes) -> Result<Option<bool>> {
    let [build, probe] = [sizes.build, sizes.probe].map(|side| build_bytes(side.rows, side.width));
    if build.max(probe) > MIN_GAIN * build.min(probe) {
        return Ok(None);
    }
    let has_join = |side: &Arc<dyn ExecutionPlan>| {
        side.exists(|node| Ok(JoinView::of(node.as_ref()).is_some()))
    };
    let (left, right) = (has_join(&join.left)?, has_join(&join.right)?);
    Ok((left != right).then_some(right))
}

fn builds_on_wrong_side(sizes: &Sizes, costs: CostModel, memory_limit: Option<usize>) -> bool {
    let [now, swapped] = [sizes.build, sizes.probe].map(|side| build_bytes(side.rows, side.width));
    if memory_limit.is_some_and(|limit| now.max(swapped) > limit as f64) {
        return swapped < now;
    }
    let Sizes {
        build,
        probe,
        output,
    } = *sizes;
    costs.hash_join(probe, build, output) < costs.hash_join(build, probe, output)
}

/// Adds to the reasons that the landmark of `node` carries.
pub(crate) fn with_reasons(
    node: Arc<dyn ExecutionPlan>,
    reasons: Vec<String>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let Some((tags, landmark)) =
        EstimateExec::inputs_of(node.as_ref()).filter(|_| !reasons.is_empty())
    else {
        return Ok(node);
    };
    let mut explained = landmark.clone();
    explained.reasons.extend(reasons);
    let explained = Arc::new(explained);
    let tags = tags.into_iter().map(|tag| {
        let mut tag = tag.clone();
        if let Role::Input { landmark, .. } = &mut tag.role {
            *landmark = Arc::clone(&explained);
        }
        Arc::new(tag) as _
    });
    let tags = tags.collect();
    replace_children_if_necessary(node, tags)
}
