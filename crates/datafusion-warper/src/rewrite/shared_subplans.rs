//! Computes a sub-plan once if a query has it several times, as when the query uses a view or a
//! `WITH` table twice.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use warper_core::{RelationSet, Source};

use super::join_order::wanted_of_input;
use super::{RewriteContext, map_inputs};
use crate::bind::{Kind, Node, relies_on_retry};
use crate::compat::{declared_cte, materialized, scanned_cte, skipped_rows};
use crate::cost::{CostModel, MIN_GAIN, Size};
use crate::estimate::Estimates;
use crate::plan::{Change, ChangeKind, Retry, RowEstimate};

/// Sub-plans are compared pair by pair, so no more than this many are looked at.
const MAX_CANDIDATES: usize = 512;

/// The most bytes that a shared join or window may give. Sharing buffers all those rows, which
/// DataFusion's plan would only stream.
const MAX_BYTES: f64 = (128 << 20) as f64;

/// A sub-plan, and its uses.
struct Repeat<'a> {
    plan: &'a LogicalPlan,
    rows: RowEstimate,
    uses: Vec<Use>,
}

#[derive(Clone, Copy)]
struct Use {
    /// The fraction of the sub-plan's work that is left if a join above sends a key filter into it.
    passing: f64,
    /// How many rows a limit above this use asks for.
    wanted: f64,
}

impl Use {
    const WHOLE: Self = Self {
        passing: 1.0,
        wanted: f64::INFINITY,
    };

    /// How the inputs of `plan` are used, given that `plan` itself is used as `self` says.
    fn below(self, plan: &LogicalPlan) -> Self {
        let stops_keys = matches!(plan, LogicalPlan::Window(_) | LogicalPlan::Limit(_));
        Self {
            passing: if stops_keys { 1.0 } else { self.passing },
            wanted: match plan {
                // A filter or a join may need many more rows than it gives. Assume that it does
                // not.
                LogicalPlan::Filter(_) | LogicalPlan::Join(_) => self.wanted,
                _ => wanted_of_input(plan, self.wanted),
            },
        }
    }
}

impl Repeat<'_> {
    /// How many times cheaper it is to compute the sub-plan once. `None` if its result may be too
    /// large to buffer.
    fn gain(&self, costs: CostModel) -> Option<f64> {
        let estimate = self.rows.estimate?;
        let size = Size::new(estimate, self.rows.width);
        // A grouping may have any size, because DataFusion's plan holds all its groups too.
        let is_grouping = matches!(self.plan, LogicalPlan::Aggregate(_));
        let is_measured = estimate.source != Source::Guess && !self.rows.blind;
        if !(is_grouping || is_measured && size.high().bytes() <= MAX_BYTES) {
            return None;
        }
        // A limit saves nothing of an aggregate, but `DISTINCT` stops once it has enough rows.
        let stops_early =
            !matches!(self.plan, LogicalPlan::Aggregate(own) if !own.aggr_expr.is_empty());
        let computed = self.uses.iter().map(|each| match stops_early {
            true => {
                each.passing
                    * costs.share_computed(each.wanted, size.rows.max(self.rows.scans.rows))
            }
            false => each.passing,
        });
        let once = costs.scan(self.rows.scans.rows) + costs.blocking(self.rows.scans);
        Some(once * computed.sum::<f64>() / (once + costs.buffer(size)))
    }
}

pub(super) fn share_subplans(
    estimates: &Estimates,
    context: &mut RewriteContext,
) -> Result<Option<LogicalPlan>> {
    let root = &estimates.bound.root;
    if !context.options.shared_subplans || !context.retry.is_possible() || !scans_twice(root.plan)?
    {
        return Ok(None);
    }
    // A shared sub-plan is computed in full, so it can fail on rows that pruning would have
    // skipped. A query that streams its result cannot always be retried after that.
    let streams = *context.retry != Retry::Always;
    if streams && relies_on_retry(root.plan, context.conditions) {
        return Ok(None);
    }
    let mut repeats = Vec::new();
    find(root, Use::WHOLE, estimates, &mut repeats);
    root.plan.apply(|node| {
        node.apply_subqueries(|subquery| find_in_subquery(subquery, Use::WHOLE, &mut repeats))
    })?;

    // The reader of a streaming query may stop early. That saves a part of a join, but no part of a
    // grouping, so only groupings are shared.
    repeats.retain(|repeat| !streams || matches!(repeat.plan, LogicalPlan::Aggregate(_)));
    // Larger sub-plans are shared first. A sub-plan inside one of them is shared later, so its
    // declaration encloses theirs.
    repeats.retain(|repeat| repeat.uses.len() > 1);
    repeats.sort_by_cached_key(|repeat| std::cmp::Reverse(nodes(repeat.plan)));
    let mut shared = None;
    for repeat in repeats {
        if let Some(gain) = repeat.gain(context.costs)
            && gain >= MIN_GAIN
            && may_share(repeat.plan)
        {
            let instead = |node: &LogicalPlan, scan: &LogicalPlan| {
                is_same(node, repeat.plan).then(|| Ok(scan.clone()))
            };
            shared = Some(share(
                shared.as_ref().unwrap_or(root.plan),
                repeat.plan,
                &instead,
            )?);
            context.changes.push(Change {
                kind: ChangeKind::Sharing,
                written: format!(
                    "{} computations from {}",
                    repeat.uses.len(),
                    table_names(repeat.plan)?.iter().unique().format(", ")
                ),
                chosen: "one".into(),
                gain,
            });
        }
    }
    Ok(shared)
}

/// Collects the costly sub-plans at or below `node`, with their uses. It descends only into the
/// first use of each sub-plan.
fn find<'a>(node: &Node<'a>, used: Use, estimates: &Estimates, repeats: &mut Vec<Repeat<'a>>) {
    let is_costly = match &node.kind {
        Kind::Region(bound) => bound.derived.len() > 1,
        _ => matches!(
            node.plan,
            LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_)
        ),
    };
    if is_costly {
        if let Some(repeat) = repeats
            .iter_mut()
            .find(|repeat| is_same(repeat.plan, node.plan))
        {
            return repeat.uses.push(used);
        }
        let (plan, rows, uses) = (node.plan, estimates.rows(node), vec![used]);
        if repeats.len() < MAX_CANDIDATES {
            repeats.push(Repeat { plan, rows, uses });
        }
    }
    match (&node.kind, estimates.region(node.plan)) {
        (Kind::Region(bound), Some(region)) => {
            let leaves = bound.derived.iter().enumerate();
            for (at, leaf) in
                leaves.filter_map(|(at, leaf)| Some((RelationSet::of(at), leaf.as_ref()?)))
            {
                // Only tables count as sources of key filters. Keys from another use of the same
                // sub-plan would come too late.
                let keys = region.key_match(at, bound.base - at);
                let passing = keys.matched.unwrap_or(1.0);
                find(leaf, Use { passing, ..used }, estimates, repeats);
            }
        }
        (Kind::Operator(inputs), _) => {
            inputs
                .iter()
                .for_each(|input| find(input, used.below(node.plan), estimates, repeats));
        }
        _ => {}
    }
}

#[recursive::recursive]
fn find_in_subquery(
    node: &LogicalPlan,
    used: Use,
    repeats: &mut [Repeat],
) -> Result<TreeNodeRecursion> {
    if let Some(repeat) = repeats.iter_mut().find(|repeat| is_same(repeat.plan, node))
        && may_serve_subqueries(node)?
    {
        repeat.uses.push(used);
        return Ok(TreeNodeRecursion::Continue);
    }
    node.apply_subqueries(|subquery| find_in_subquery(subquery, Use::WHOLE, repeats))?;
    node.apply_children(|input| find_in_subquery(input, used.below(node), repeats))
}

/// Whether subqueries may read the shared `body`. They may not if `body` has a subquery itself.
/// DataFusion runs all of a query's subqueries at once, so one of them could start `body` before
/// the value that `body` needs is there.
pub(super) fn may_serve_subqueries(body: &LogicalPlan) -> Result<bool> {
    Ok(!body.exists(has_subquery)?)
}

fn has_subquery(node: &LogicalPlan) -> Result<bool> {
    Ok(node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop)
}

/// Given a node and a scan of the shared sub-plan, gives the node's replacement, or `None` if the
/// node does not read that sub-plan.
type Reader<'r> = dyn Fn(&LogicalPlan, &LogicalPlan) -> Option<Result<LogicalPlan>> + 'r;

/// Rewrites `query` to compute `body` once. `instead` picks the nodes that read the result, and
/// gives their replacements.
pub(super) fn share(
    query: &LogicalPlan,
    body: &LogicalPlan,
    instead: &Reader,
) -> Result<LogicalPlan> {
    // These nodes stay on top, where DataFusion looks for the sink and for the order of the result.
    if let (
        LogicalPlan::Dml(_)
        | LogicalPlan::Copy(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Projection(_),
        false,
    ) = (query, has_subquery(query)?)
    {
        let shared = map_inputs(query, |input| share(input, body, instead).map(Some))?;
        return Ok(shared.unwrap_or_else(|| query.clone()));
    }
    materialized(body, |scan| {
        let replace = |node: LogicalPlan| {
            Ok(match instead(&node, &scan) {
                Some(reader) => Transformed::yes(reader?),
                None if matches!(node, LogicalPlan::RecursiveQuery(_)) => {
                    Transformed::new(node, false, TreeNodeRecursion::Jump)
                }
                None => Transformed::no(node),
            })
        };
        let uses = match may_serve_subqueries(body)? {
            true => query.clone().transform_down_with_subqueries(replace),
            false => query.clone().transform_down(replace),
        };
        Ok(uses?.data)
    })
}

pub(super) fn is_same(a: &LogicalPlan, b: &LogicalPlan) -> bool {
    a == b && matches!((Unseen::of(a), Unseen::of(b)), (Ok(a), Ok(b)) if a == b)
}

/// The parts of a plan that `LogicalPlan`'s equality ignores, but that can change the result.
#[derive(Default, PartialEq)]
struct Unseen {
    /// The address of each scan's provider, and the number of rows that the scan skips.
    sources: Vec<(usize, Option<usize>)>,
    /// The type of each literal. Timestamps of one instant are equal in any time zone, though their
    /// hours differ.
    literals: Vec<DataType>,
}

impl Unseen {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut unseen = Self::default();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                let provider = Arc::as_ptr(&source_as_provider(&scan.source)?).addr();
                unseen.sources.push((provider, skipped_rows(scan)));
            }
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    (unseen.literals).extend(part.as_literal().map(|value| value.data_type()));
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(unseen)
    }
}

/// Whether `plan` gives the same rows wherever it is placed in the query.
pub(super) fn may_share(plan: &LogicalPlan) -> bool {
    let found = plan.apply_with_subqueries(|node| {
        let is_bound = declared_cte(node).or(scanned_cte(node)).is_some()
            || matches!(node, LogicalPlan::RecursiveQuery(_));
        let varies = node
            .expressions()
            .iter()
            .any(|expr| expr.is_volatile() || expr.contains_outer());
        Ok(if is_bound || varies {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    matches!(found, Ok(TreeNodeRecursion::Continue))
}

fn table_names(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut names = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            names.push(scan.table_name.table().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(names)
}

fn scans_twice(plan: &LogicalPlan) -> Result<bool> {
    Ok(!table_names(plan)?.iter().all_unique())
}

fn nodes(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    let counted = plan.apply_with_subqueries(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(0, |_| count)
}
