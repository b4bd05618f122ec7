use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use itertools::Itertools;
use warper_exec::{SpillingJoinExec, Wanted};

use super::choice::{Choice, Chooser, Sizes};
use super::lookup::as_range_join;
use super::positions::has_position;
use super::similarity::as_nested_loop;
use super::{algorithm, guards};
use crate::compat::statistics_of;
use crate::cost::required_gain;
use crate::operator::{JoinAlgorithm, JoinView, Plan, Wrapper, is_window};
use crate::plan::{AnnotatedInput, AnnotatedNode, Retry};
use crate::simulation::Decision;

impl Chooser<'_> {
    /// Chooses how each join at or below `node` runs. Gives the new plan, and an annotation for
    /// each of its joins and groupings, bottom-up. `wanted` is how many of the node's rows a limit
    /// above it asks for.
    pub fn walk(&mut self, node: Plan, wanted: f64) -> Result<(Plan, Vec<Option<AnnotatedNode>>)> {
        self.visit(node, wanted, &Wanted::default())
    }

    /// One step of `walk`. `used` says which of the node's rows a rank, a top-k sort or a grouping
    /// above it picks.
    #[recursive::recursive]
    fn visit(
        &mut self,
        node: Plan,
        wanted: f64,
        used: &Wanted,
    ) -> Result<(Plan, Vec<Option<AnnotatedNode>>)> {
        if let Some(marker) = AnnotatedInput::of(node.as_ref()) {
            return self.visit(Arc::clone(&marker.input), wanted, used);
        }
        let mut annotation = self.annotation(node.as_ref())?;
        let output = annotation.as_ref().and_then(|node| node.output.estimate);
        let share = output.map_or(1.0, |output| {
            self.statement.costs.share_computed(wanted, output.rows)
        });
        let choice = self.choose(&node, annotation.as_mut(), share, used)?;
        let choice = choice.map(|choice| self.fit_to_cluster(&node, annotation.as_mut(), choice));
        let swap = choice.is_some_and(|choice| choice.swap);

        let wanted_of = |at: usize| match &annotation {
            Some(join) if choice.is_some() && share < 1.0 && at == usize::from(!swap) => {
                (join.inputs[at].estimate).map_or(f64::INFINITY, |probe| share * probe.rows)
            }
            _ => wanted_of_input(node.as_ref(), wanted),
        };
        let (used, partial_joins) = (used.of_inputs(node.as_ref()), self.partial_joins);
        let inputs = node.children().into_iter().enumerate();
        let inputs = inputs.map(|(at, input)| self.visit(Arc::clone(input), wanted_of(at), &used));
        let (inputs, mut below): (Vec<_>, Vec<_>) =
            inputs.process_results(|inputs| inputs.unzip())?;
        let (marked, has_partial_join) = (Arc::clone(&node), self.partial_joins > partial_joins);
        let mut node = replace_children_if_necessary(node, inputs)?;
        if is_window(node.as_ref()) && !has_partial_join {
            let marker = AnnotatedInput::of(marked.children()[0].as_ref());
            node = self.rank_fewer(node, &used, marker.map(|own| &own.wrapper.node.inputs[0]))?;
        }
        match annotation.as_mut() {
            Some(join) if choice.is_some_and(Choice::is_partial) => join.output.forget_identity(),
            Some(grouping) if choice.is_none() && has_partial_join => {
                grouping.inputs[0].forget_identity()
            }
            _ => {}
        }
        if swap {
            below.reverse();
            annotation.iter_mut().for_each(|join| join.inputs.reverse());
        }
        let mut annotations = below.concat();
        if has_position(node.as_ref()) {
            annotations.push(annotation);
        }
        if let Some(choice) = choice {
            node = self.apply(node, choice)?;
        }
        Ok((node, annotations))
    }

    /// Reads the annotation of `node` from the markers on its inputs. The inputs' estimates are put
    /// in their current order, since `join_selection` may have swapped them.
    fn annotation(&self, node: &dyn ExecutionPlan) -> Result<Option<AnnotatedNode>> {
        let markers = node
            .children()
            .into_iter()
            .map(|input| AnnotatedInput::of(input.as_ref()));
        let markers: Vec<_> = markers.collect::<Option<_>>().unwrap_or_default();
        if markers.is_empty() || !has_position(node) {
            return Ok(None);
        }
        let first = markers[0];
        let mut annotation = AnnotatedNode::clone(&first.wrapper.node);
        annotation.inputs.rotate_left(first.wrapper.position);
        if markers.len() == 1 {
            return Ok(Some(annotation));
        }
        for (rows, marker) in annotation.inputs.iter_mut().zip(&markers) {
            let statistics = statistics_of(&marker.input, self.context)?;
            if let Precision::Exact(exact) = statistics.num_rows {
                rows.exact = Some(exact as f64);
            }
        }
        Ok(Some(annotation))
    }

    /// Chooses how `node` runs, or gives `None` if it is not a join. `wanted` is the fraction of
    /// the join's rows that a limit asks for.
    fn choose(
        &self,
        node: &Plan,
        mut annotation: Option<&mut AnnotatedNode>,
        wanted: f64,
        used: &Wanted,
    ) -> Result<Option<Choice>> {
        let Some(view) = JoinView::of(node.as_ref()) else {
            return Ok(None);
        };
        let mut choice = Choice {
            swap: false,
            algorithm: view.algorithm,
            nearest: None,
            as_of: None,
        };
        if let Some(choice) = self.similarity_join(node, annotation.as_deref_mut(), used) {
            return Ok(Some(choice));
        }
        let Some(annotation) = annotation else {
            return Ok(Some(choice));
        };
        let is_fixed = annotation.kept
            || node.boundedness().is_unbounded()
            || !node.dynamic_expressions_produced().is_empty();
        if is_fixed || self.may_run_out(node, annotation) {
            return Ok(Some(choice));
        }
        let choices = self.statement.choices;
        if self.may_swap() {
            choice.swap = self.should_swap(node, annotation, wanted)?;
        }
        let mut compared = None;
        if choices.algorithm
            && let Some(join) = node.downcast_ref::<HashJoinExec>()
            && let Some(sizes) = Sizes::new(annotation, Decision::JoinType)
        {
            let is_exact = annotation.inputs[usize::from(choice.swap)].exact.is_some();
            let sizes = sizes.swapped(choice.swap).cut_to(wanted);
            let ways = self.algorithms(join, sizes, choice.swap, is_exact)?;
            let stock = ways.iter().find(|(way, _)| *way == choice.algorithm);
            let stays = |(_, cost): &(_, f64)| {
                annotation.output.blind && *cost < required_gain(true) * ways[0].1
            };
            if !stock.is_some_and(stays) {
                choice.algorithm = ways[0].0;
            }
            compared = Some(ways);
        }
        // If a range join wins, `EXPLAIN` shows its costs instead of the costs in `compared`.
        if let Some(lookup) = self.lookup_join(node, annotation, choice, (wanted, used))? {
            return Ok(Some(lookup));
        }
        if let Some(ways) = compared {
            self.explain_costs(annotation, ways);
        }
        Ok(Some(choice))
    }

    /// Whether a wrong estimate could make the join run out of memory, where no retry is sure to
    /// follow.
    fn may_run_out(&self, node: &Plan, annotation: &mut AnnotatedNode) -> bool {
        let memory = self.statement.memory;
        let spills = memory.spills
            && (node.downcast_ref()).is_some_and(|join| {
                SpillingJoinExec::can_replace(join)
                    && (self.may_partition(join) || !self.must_fit_broadcasts())
            });
        let may_run_out = memory.is_limited && !spills && self.statement.retry != Retry::Always;
        if may_run_out {
            self.explain(annotation, || {
                "kept=[DataFusion's side and algorithm: the pool is finite, and this join cannot spill]".into()
            });
        }
        may_run_out
    }

    fn apply(&mut self, mut node: Plan, choice: Choice) -> Result<Plan> {
        let before = JoinView::of(node.as_ref()).map(|join| join.algorithm);
        let is_similarity = choice.algorithm.strategy().is_some();
        let only_replaced = is_similarity && before == Some(JoinAlgorithm::NestedLoop);
        self.chose |= choice.swap || Some(choice.algorithm) != before && !only_replaced;
        self.replaced |= is_similarity;
        self.partial_joins += usize::from(choice.is_partial());
        if (is_similarity || choice.algorithm == JoinAlgorithm::Range)
            && let Some(join) = as_nested_loop(&node)
        {
            node = Arc::new(join);
        }
        if choice.swap {
            node = swapped(&node)?;
        }
        // After a swap, the join is under a projection.
        if node.is::<ProjectionExec>() {
            let join = self.with_algorithm(Arc::clone(node.children()[0]), choice)?;
            return replace_children_if_necessary(node, vec![join]);
        }
        self.with_algorithm(node, choice)
    }

    fn with_algorithm(&self, node: Plan, choice: Choice) -> Result<Plan> {
        let algorithm = choice.algorithm;
        let node = match (node.downcast_ref::<HashJoinExec>(), algorithm) {
            (None, JoinAlgorithm::Range) => as_range_join(node, choice)?,
            (None, _) => self.as_similarity_join(node, choice)?,
            (Some(join), _) if JoinAlgorithm::of_mode(join.mode) == algorithm => node,
            (Some(join), JoinAlgorithm::SortMerge) => algorithm::sort_merge(join)?,
            (Some(join), JoinAlgorithm::NestedLoop) => Arc::new(algorithm::nested_loop(join)?),
            (Some(join), JoinAlgorithm::PartitionedHash) => join
                .builder()
                .with_partition_mode(PartitionMode::Partitioned)
                .build_exec()?,
            (Some(join), _) => join
                .builder()
                .with_partition_mode(PartitionMode::CollectLeft)
                .build_exec()?,
        };
        guards::guard_chosen(node)
    }
}

fn swapped(node: &Plan) -> Result<Plan> {
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        join.swap_inputs(join.mode)
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        join.swap_inputs()
    } else if let Some(join) = node.downcast_ref::<CrossJoinExec>() {
        join.swap_inputs()
    } else {
        datafusion::common::internal_err!("{} cannot swap its sides", node.name())
    }
}

fn wanted_of_input(node: &dyn ExecutionPlan, wanted: f64) -> f64 {
    match node.downcast_ref::<GlobalLimitExec>() {
        Some(limit) => {
            limit.skip() as f64 + limit.fetch().map_or(wanted, |rows| wanted.min(rows as f64))
        }
        None if node.is::<ProjectionExec>()
            || node.is::<UnionExec>()
            || node.name() == "LocalLimitExec" =>
        {
            wanted
        }
        None => f64::INFINITY,
    }
}
