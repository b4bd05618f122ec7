//! Collects the estimates of each join, grouping and window of the final logical plan. Markers on
//! their inputs then carry the estimates to the physical rules.

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Join, LogicalPlan};
use foldhash::HashMap;
use warper_core::RelationSet;

use crate::bind::{Kind, Node, OriginalOrder};
use crate::estimate::{Estimates, RegionEstimates};
use crate::plan::{AnnotatedInput, AnnotatedNode, NodeId, Retry, marked};
use crate::rewrite::map_inputs;

pub(crate) type Annotations = Vec<(NodeId, AnnotatedNode)>;

/// The plan's joins, groupings and windows, each after its inputs. `explain` adds the reasons.
pub(crate) fn annotations(estimates: &Estimates, retry: &Retry, explain: bool) -> Annotations {
    let mut annotator = Annotator {
        estimates,
        retry,
        explain,
        found: Vec::new(),
    };
    annotator.node(&estimates.bound.root);
    annotator.found
}

/// Puts a marker on each input of an annotated node. Gives `None` if `plan` has no such node.
pub(crate) fn mark_inputs(
    plan: &LogicalPlan,
    annotations: Annotations,
) -> Result<Option<LogicalPlan>> {
    #[recursive::recursive]
    fn mark(
        plan: &LogicalPlan,
        nodes: &HashMap<NodeId, Arc<AnnotatedNode>>,
    ) -> Result<Option<LogicalPlan>> {
        let mut positions = 0..;
        map_inputs(plan, |input| {
            let below = mark(input, nodes)?;
            let Some((node, position)) =
                nodes.get(&NodeId::of(plan)).cloned().zip(positions.next())
            else {
                return Ok(below);
            };
            let input = below.unwrap_or_else(|| input.clone());
            marked(input, Arc::new(AnnotatedInput { node, position })).map(Some)
        })
    }
    let nodes = annotations
        .into_iter()
        .map(|(id, node)| (id, Arc::new(node)));
    mark(plan, &nodes.collect())
}

struct Annotator<'e, 'a> {
    estimates: &'e Estimates<'a>,
    retry: &'e Retry,
    explain: bool,
    found: Annotations,
}

impl Annotator<'_, '_> {
    fn node(&mut self, node: &Node) {
        match &node.kind {
            Kind::Closed => {}
            Kind::Region(bound) => {
                bound
                    .derived
                    .iter()
                    .flatten()
                    .for_each(|leaf| self.node(leaf));
                if let Some(region) = self.estimates.region(node.plan) {
                    self.joins(region, &bound.order, bound.region.is_closed(&bound.order));
                }
            }
            Kind::Operator(inputs) => {
                inputs.iter().for_each(|input| self.node(input));
                if matches!(
                    node.plan,
                    LogicalPlan::Join(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)
                ) {
                    let annotation = AnnotatedNode {
                        output: self.estimates.rows(node),
                        inputs: self.estimates.input_rows(node, inputs),
                        kept: self.estimates.bound.kept.culprit(node.plan).is_some(),
                        sent_keys: Vec::new(),
                        reasons: Vec::from_iter(
                            self.explain.then(|| self.why_fixed(node.plan)).flatten(),
                        ),
                    };
                    self.add(node.plan, annotation);
                }
            }
        }
    }

    /// Annotates the joins in `order`. `closed` says whether each join enforces all the equalities
    /// that the region implies for its leaves. If not, a lower join may give more rows than its row
    /// key describes, so its count must not be learned.
    fn joins(&mut self, region: &RegionEstimates, order: &OriginalOrder, closed: bool) {
        let OriginalOrder::Join {
            plan,
            inputs,
            leaves,
            pinned,
            ..
        } = order
        else {
            return;
        };
        inputs
            .iter()
            .for_each(|side| self.joins(region, side, closed));
        let rows = |leaves: RelationSet| {
            let mut rows = region.row_estimate(leaves, &region.bound.live_slots(leaves));
            if !closed && (2..region.bound.derived.len()).contains(&leaves.len()) {
                (rows.key, rows.subplan) = (None, None);
            }
            rows
        };
        let sides = [inputs[0].leaves(), inputs[1].leaves()];
        let inputs = [0, 1].map(|at| {
            let mut rows = rows(sides[at]);
            rows.scans.skippable = region.skippable(sides[1 - at], sides[at]);
            rows.keys = region.key_match(sides[at], sides[1 - at]);
            rows
        });
        let why = "order=[no join moves across this one, whose condition is volatile, has a subquery, \
            calls a function that allow_function does not name, equates a padded column, or can fail with no retry]";
        let annotation = AnnotatedNode {
            output: rows(*leaves),
            inputs: inputs.into(),
            kept: false,
            sent_keys: Vec::new(),
            reasons: Vec::from_iter((self.explain && *pinned).then(|| why.to_owned())),
        };
        self.add(plan, annotation);
    }

    fn add(&mut self, plan: &LogicalPlan, annotation: AnnotatedNode) {
        // DataFusion removes a join with a single constant row, and a marker would keep it from
        // seeing that row.
        let may_vanish = matches!(plan, LogicalPlan::Join(join)
            if join.on.is_empty() && (may_be_constant(&join.left) || may_be_constant(&join.right)));
        if !may_vanish {
            self.found.push((NodeId::of(plan), annotation));
        }
    }

    /// For `EXPLAIN`, why a join is in no region and so keeps its place.
    fn why_fixed(&self, plan: &LogicalPlan) -> Option<String> {
        let LogicalPlan::Join(Join { join_type, .. }) = plan else {
            return None;
        };
        let Some(culprit) = self.estimates.bound.kept.culprit(plan) else {
            return Some(match join_type {
                JoinType::Full => {
                    "order=[a full join keeps its place; write it after the joins that drop rows]"
                }
                _ => "order=[NOT IN, mark joins, joins where NULLs match, and joins of over 64 inputs keep their place]",
            }.into());
        };
        let obstacle = match self.retry {
            Retry::Never(obstacle) => obstacle,
            _ => "rows are sent while joins run",
        };
        Some(format!(
            "kept=[DataFusion's plan: {culprit} can fail, and there is no retry because {obstacle}; \
            guard it with NULLIF, CASE or TRY_CAST, compute it after the join, or name it in allow_function]"
        ))
    }
}

fn may_be_constant(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => may_be_constant(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => may_be_constant(&alias.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        other => matches!(other, LogicalPlan::EmptyRelation(_)),
    }
}
